// Package bpf holds the objects compiled from the bpf directory, and the Go types generated from
// their records. `make generate` rewrites everything here but this file.
package bpf
