// A policy in Go, which prefers the node with the most free memory. table.c gives Berth its hooks.
package main

// #include "berth.h"
import "C"

import (
	"encoding/json"
	"fmt"
	"runtime/cgo"
	"unsafe"
)

// One for each configured instance.
type policy struct {
	ReserveGiB float64 `json:"reserve_gib"`
	host       *C.BerthHost
}

// Berth may not keep a Go pointer, so an instance is a handle.
//
//export goCreate
func goCreate(start *C.BerthStart, instance *C.uintptr_t) (status C.BerthStatus) {
	self := &policy{host: start.host}
	defer self.recoverInto(&status)
	config := C.GoBytes(unsafe.Pointer(start.config_json.ptr), C.int(start.config_json.len))
	if err := json.Unmarshal(config, self); err != nil {
		panic(err)
	}
	*instance = C.uintptr_t(cgo.NewHandle(self))
	return C.BERTH_OK
}

//export goDestroy
func goDestroy(instance C.uintptr_t) {
	cgo.Handle(instance).Delete()
}

// It scores a whole batch in one call, since each call into Go is costly.
//
//export goScore
func goScore(instance C.uintptr_t, batch *C.BerthBatch, scores *C.BerthScores) (status C.BerthStatus) {
	self := cgo.Handle(instance).Value().(*policy)
	defer self.recoverInto(&status)
	count, cluster := batch.nodes.len, batch.cluster
	free := unsafe.Slice(unsafe.Slice(cluster.free, 3)[C.BERTH_MEMORY], cluster.node_count)
	demand := unsafe.Slice(batch.request.demand.ptr, 3)[C.BERTH_MEMORY]
	fits := unsafe.Slice(batch.fits, count)
	keys, refused := unsafe.Slice(scores.keys, count), unsafe.Slice(scores.refused, count)
	for i, node := range unsafe.Slice(batch.nodes.ptr, count) {
		if fits[i] == 0 {
			continue
		}
		left := float64(free[node]-demand) / (1 << 30)
		keys[i] = C.double(left)
		if left < self.ReserveGiB {
			refused[i] = 1
		}
	}
	return C.BERTH_OK
}

// A panic that left a hook would end the worker. As a failure, it lets a fallback take over.
func (self *policy) recoverInto(status *C.BerthStatus) {
	if cause := recover(); cause != nil {
		fail(self.host, fmt.Sprint(cause))
		*status = C.BERTH_FAILED
	}
}

func main() {}
