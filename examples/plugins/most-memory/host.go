package main

/*
#include "berth.h"

// Go cannot call through a C function pointer.
static void fail(const BerthHost *host, _GoString_ message) {
  host->fail(host, (BerthStr){_GoStringPtr(message), _GoStringLen(message)});
}
*/
import "C"

func fail(host *C.BerthHost, message string) {
	C.fail(host, message)
}
