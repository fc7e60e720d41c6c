CFLAGS ?= -O2 -Wall -Wextra
INCLUDE = ../../../plugin-api/include
LIBRARY = libgpu_links.$(if $(filter Darwin,$(shell uname)),dylib,so)

$(LIBRARY): plugin.c $(INCLUDE)/berth.h
	$(CC) $(CFLAGS) -I$(INCLUDE) -shared -fPIC -fvisibility=hidden -o $@ plugin.c
