package rig

import (
	"strings"
	"sync"
)

// Output collects what a program prints, and can be read meanwhile.
type Output struct {
	mu      sync.Mutex
	printed strings.Builder
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.printed.Write(p)
}

// Printed returns the output so far.
func (o *Output) Printed() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.printed.String()
}
