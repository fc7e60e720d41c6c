CFLAGS ?= -O2 -Wall -Wextra

# The run path lets the plugin find libraries that its bundle ships beside it.
ifeq ($(shell uname),Darwin)
LIBRARY = lib{{crate}}.dylib
LINK = -Wl,-rpath,@loader_path
else
LIBRARY = lib{{crate}}.so
LINK = -Wl,--no-undefined -Wl,-rpath,'$$ORIGIN'
endif

$(LIBRARY): plugin.c berth.h
	$(CC) $(CFLAGS) -shared -fPIC -fvisibility=hidden -o $@ plugin.c $(LINK) $(LDFLAGS) $(LDLIBS) -lm

test: plugin.c test.c berth.h berth_bench.h
	$(CC) $(CFLAGS) -o run-tests plugin.c test.c $(LDFLAGS) $(LDLIBS) -lm
	./run-tests

clean:
	rm -f $(LIBRARY) run-tests

.PHONY: test clean
