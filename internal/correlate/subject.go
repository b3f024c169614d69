package correlate

import (
	"time"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/cache"
)

// These bound the processes followed one by one in a workload. The track of the whole workload
// keeps the evidence of those that are dropped.
const (
	maxProcesses      = 32
	maxSubjectBuckets = 16384
)

// subjectKey names a workload, or a process on the host. Nothing is joined across subjects.
type subjectKey struct {
	host, boot string
	workload   string
	process    string
	rule       *Rule
}

// subject is one rule's state for one workload or host process.
type subject struct {
	whole     *track
	processes *cache.LRU[string, *track] // nil until needed
	buckets   int
	newest    time.Duration
	// spent is, for each certainty, the time up to which evidence has been used.
	spent   [certainties]time.Duration
	episode episode
}

// episode is the latest time that the rule fired.
type episode struct {
	revision  int64 // 0 if it never has
	end       time.Duration
	certainty certainty
}

func (s *subject) trackOf(process string, rule *Rule) *track {
	if s.processes == nil {
		s.processes = cache.New(maxProcesses, func(_ string, dropped *track) { s.buckets -= dropped.buckets })
	}
	t, ok := s.processes.Get(process)
	if !ok {
		t = newTrack(rule)
		s.processes.Add(process, t)
	}
	return t
}

func (s *subject) trim() {
	for s.buckets > maxSubjectBuckets && s.processes != nil && s.processes.Len() > 1 {
		s.processes.RemoveOldest()
	}
}

// finding is a match, and the track that it was found on.
type finding struct {
	match
	certainty certainty
	track     *track
	byProcess bool
}

// find tries the strongest join first. own is the acting process's track, if it has one.
func (s *subject) find(rule *Rule, c certainty, own *track) (finding, bool) {
	if own != nil {
		if m, ok := own.firstMatch(rule, c, s.spent[c]); ok {
			return finding{match: m, certainty: c, track: own, byProcess: true}, true
		}
	}
	if !rule.byWorkload || own == s.whole {
		return finding{}, false
	}
	m, ok := s.whole.firstMatch(rule, c, s.spent[c])
	return finding{match: m, certainty: c, track: s.whole}, ok
}

// claim spends a match's evidence, and reports whether the match is news: the start of an episode,
// or the confirmation of the current one. An episode lasts for one window.
func (s *subject) claim(m match, c certainty, window time.Duration) bool {
	for level := c; level < certainties; level++ {
		s.spent[level] = max(s.spent[level], m.end+1)
	}
	switch {
	case s.episode.revision == 0 || m.end-s.episode.end > window:
		s.episode = episode{revision: 1, end: m.end, certainty: c}
	case c < s.episode.certainty:
		s.episode.revision++
		s.episode.certainty = c
	default:
		return false
	}
	return true
}
