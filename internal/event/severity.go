package event

import (
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/plog"
)

// Severity is a promise: High and Critical are worth waking someone. The zero value is "not set".
type Severity int

// The severities, in rising order.
const (
	Low Severity = iota + 1
	Medium
	High
	Critical
)

var severityNames = []string{"", "low", "medium", "high", "critical"}

func (s Severity) String() string { return severityNames[s] }

// MarshalText implements encoding.TextMarshaler.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Severity) UnmarshalText(name []byte) error {
	index := slices.Index(severityNames, strings.ToLower(string(name)))
	if index < 0 {
		return fmt.Errorf("severity %q is not one of low, medium, high, critical", name)
	}
	*s = Severity(index)
	return nil
}

func (s Severity) logSeverity() plog.SeverityNumber {
	return [...]plog.SeverityNumber{
		Low:      plog.SeverityNumberInfo,
		Medium:   plog.SeverityNumberWarn,
		High:     plog.SeverityNumberError,
		Critical: plog.SeverityNumberFatal,
	}[s]
}
