package cuda

import (
	"strconv"
	"sync"
	"time"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
)

const (
	queueSize = 4096
	// tenantShare keeps one tenant from filling the queue.
	tenantShare = 512
	// stopTimeout bounds the wait for a job that a tenant's filesystem has made hang.
	stopTimeout = 2 * time.Second
)

// workers keep slow reads of tenants' files and memory off the goroutine that drains the rings.
type workers struct {
	jobs   chan func()
	mu     sync.Mutex
	queued map[string]int // by tenant
}

// startWorkers must be called before the handlers that use them are set, so that they stop later.
func startWorkers(s *sensor.Session, count int) *workers {
	w := &workers{jobs: make(chan func(), queueSize), queued: map[string]int{}}
	var running sync.WaitGroup
	for range count {
		running.Go(func() {
			for job := range w.jobs {
				job()
			}
		})
	}
	s.OnClose(func() {
		close(w.jobs)
		done := make(chan struct{})
		go func() {
			running.Wait()
			close(done)
		}()
		select {
		case <-done:
		case <-time.After(stopTimeout):
		}
	})
	return w
}

// try reports whether there was room for the job.
func (w *workers) try(tenant string, job func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.jobs) == queueSize || w.queued[tenant] == tenantShare {
		return false
	}
	w.queued[tenant]++
	w.jobs <- func() {
		job()
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.queued[tenant]--; w.queued[tenant] == 0 {
			delete(w.queued, tenant)
		}
	}
	return true
}

// tenantOf names whose share a process uses: its workload's, or on the host its user's.
func tenantOf(process event.Process, workload *event.Workload) string {
	if workload != nil {
		return workload.Key
	}
	return "uid:" + strconv.FormatInt(process.UserID, 10)
}
