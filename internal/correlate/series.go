package correlate

import (
	"slices"
	"sort"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
)

// lateness is how far behind a workload's newest record another may be, and still complete a match.
const lateness = time.Minute

// sample is a record kept as evidence. It never changes, so buckets can share it.
type sample struct {
	attributes pcommon.Map
	facts      event.Facts
	body       string
	wall       time.Time
}

// hit is a record that passed a step's condition.
type hit struct {
	first, last  time.Duration
	count, bytes int64
	target       uint64 // a hash
	record       *observation
	kept         *sample // once a series has needed it
}

// sampleLike spares a copy of the record where it only continues the stream of sums in a neighbour.
func (h *hit) sampleLike(neighbour *bucket) *sample {
	switch {
	case h.kept != nil:
	case neighbour.sample != nil && h.bytes > 0 && !neighbour.mixed && neighbour.target == h.target &&
		neighbour.sample.facts.Process == h.record.facts.Process:
		h.kept = neighbour.sample
	default:
		h.kept = h.record.sample()
	}
	return h.kept
}

// bucket sums the hits that ended in one slice of time. The slices are fixed on the boot clock,
// so a bucket's content does not depend on the order in which records arrive.
type bucket struct {
	first, last  time.Duration
	count, bytes int64
	target       uint64
	mixed        bool // it has several targets
	sample       *sample
	sampleBytes  int64
}

// series is one step's buckets, oldest first.
type series []bucket

// add returns by how many buckets the series grew.
func (s *series) add(h *hit, window time.Duration) int {
	width := max(window/bucketsPerWindow, 1)
	buckets := *s
	before := len(buckets)
	at := before
	if before > 0 && buckets[before-1].last/width >= h.last/width {
		at = buckets.from(h.last - h.last%width)
	}
	if at == before || buckets[at].last/width != h.last/width {
		buckets = slices.Insert(buckets, at, bucket{first: h.first, target: h.target, sampleBytes: -1})
	}
	b := &buckets[at]
	b.first, b.last = min(b.first, h.first), max(b.last, h.last)
	b.count, b.bytes = addCapped(b.count, h.count), addCapped(b.bytes, h.bytes)
	b.mixed = b.mixed || b.target != h.target
	if h.bytes > b.sampleBytes {
		b.sample, b.sampleBytes = h.sampleLike(&buckets[max(at-1, 0)]), h.bytes
	}

	if oldest := buckets[len(buckets)-1].last - window - lateness; buckets[0].last < oldest {
		expired := buckets.from(oldest)
		clear(buckets[:expired])
		buckets = buckets[expired:]
	}
	*s = buckets
	return len(buckets) - before
}

// from returns the index of the first bucket that ends at or after t.
func (s series) from(t time.Duration) int {
	return sort.Search(len(s), func(i int) bool { return s[i].last >= t })
}

// between returns the buckets that end from start to end, both included.
func (s series) between(start, end time.Duration) series {
	s = s[s.from(start):]
	return s[:s.from(end+1)]
}

// firstRun returns the run of buckets, ending at or after t, that is first to reach the step's thresholds.
func (s series) firstRun(step *step, t time.Duration) series {
	s = s[s.from(t):]
	var count, bytes int64
	start := 0
	for end := range s {
		count, bytes = count+s[end].count, bytes+s[end].bytes
		for ; start < end && s[end].last-s[start].first > step.within; start++ {
			count, bytes = count-s[start].count, bytes-s[start].bytes
		}
		if count < step.count || bytes < step.bytes {
			continue
		}
		// A stray record before a burst is not its beginning.
		for ; start < end && count-s[start].count >= step.count && bytes-s[start].bytes >= step.bytes; start++ {
			count, bytes = count-s[start].count, bytes-s[start].bytes
		}
		return s[start : end+1]
	}
	return nil
}

// total merges a run, which must not be empty.
func (s series) total() bucket {
	sum := s[0]
	for _, b := range s[1:] {
		sum.first, sum.last = min(sum.first, b.first), b.last
		sum.count, sum.bytes = sum.count+b.count, sum.bytes+b.bytes
		sum.mixed = sum.mixed || b.mixed || b.target != sum.target
		if b.sampleBytes > sum.sampleBytes {
			sum.sample, sum.sampleBytes = b.sample, b.sampleBytes
		}
	}
	return sum
}

// addCapped keeps a bucket small enough that no series can overflow. A tenant chooses the sizes
// it asks for, and a sum that wrapped around would hide its evidence.
func addCapped(a, b int64) int64 {
	const limit = 1 << 47 // 128 TiB
	return min(a+min(b, limit), limit)
}
