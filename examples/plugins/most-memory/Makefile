INCLUDE ?= ../../../plugin-api/include
LIBRARY = libmost_memory.$(if $(filter Darwin,$(shell uname)),dylib,so)

$(LIBRARY): $(wildcard *.go) table.c
	CGO_CFLAGS="-O2 -I$(abspath $(INCLUDE))" go build -buildvcs=false -buildmode=c-shared -o $@
	rm libmost_memory.h
