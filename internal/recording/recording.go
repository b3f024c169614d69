// Package recording reads what the file exporter writes: OTLP JSON, one batch after another.
package recording

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"go.opentelemetry.io/collector/pdata/plog"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBatchSize is the largest batch that is read.
const MaxBatchSize = 64 << 20

// Batches yields the recording's batches as it reads them, and stops after the first error.
func Batches(r io.Reader) iter.Seq2[plog.Logs, error] {
	return func(yield func(plog.Logs, error) bool) {
		limited := &io.LimitedReader{R: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}
		decoder := json.NewDecoder(limited)
		var raw json.RawMessage
		for number := 1; ; number++ {
			limited.N = MaxBatchSize
			err := decoder.Decode(&raw)
			if errors.Is(err, io.EOF) && limited.N > 0 {
				return
			}
			var logs plog.Logs
			if err == nil {
				logs, err = (&plog.JSONUnmarshaler{}).UnmarshalLogs(raw)
				if err != nil {
					err = fmt.Errorf("batch %d is not OTLP JSON: %.100s", number, err.Error())
				}
			} else {
				err = explain(err, number, limited.N == 0)
			}
			if !yield(logs, err) || err != nil {
				return
			}
		}
	}
}

func explain(err error, number int, atLimit bool) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("batch %d is damaged, or the file is not the file exporter's JSON: %w", number, syntax)
	}
	switch {
	case atLimit:
		return fmt.Errorf("batch %d is larger than the limit of 64 MiB", number)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the recording is truncated: it ends in the middle of batch %d", number)
	default:
		return err
	}
}
