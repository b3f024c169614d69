package sensorreceiver

import (
	"sync"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
)

const maxQueued = 32768

// queue stands between a sensor, which cannot wait, and a pipeline, which may.
type queue struct {
	ready chan struct{}

	mu     sync.Mutex
	events []event.Event
}

func newQueue() *queue { return &queue{ready: make(chan struct{}, 1)} }

// push reports whether there was room. There is always some for a status, which tells of the loss.
func (q *queue) push(e event.Event) bool {
	limit := maxQueued
	if _, isStatus := e.Detail.(event.SensorStatus); isStatus {
		limit *= 2
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) >= limit {
		return false
	}
	q.events = append(q.events, e)
	select {
	case q.ready <- struct{}{}:
	default:
	}
	return true
}

// swap returns what is queued, and reuses the slice that the previous call returned.
func (q *queue) swap(done []event.Event) []event.Event {
	clear(done)
	q.mu.Lock()
	defer q.mu.Unlock()
	events := q.events
	q.events = done[:0]
	return events
}
