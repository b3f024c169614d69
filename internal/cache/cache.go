// Package cache gives every table that a tenant can fill its bound.
package cache

import "github.com/hashicorp/golang-lru/v2/simplelru"

// LRU drops its least recently used entry when full. It is not safe for concurrent use.
type LRU[K comparable, V any] = simplelru.LRU[K, V]

// New panics unless size is positive. onRemove may be nil.
func New[K comparable, V any](size int, onRemove func(K, V)) *LRU[K, V] {
	lru, err := simplelru.NewLRU(size, onRemove)
	if err != nil {
		panic(err)
	}
	return lru
}
