// Package recording reads what the file exporter writes: OTLP JSON, one batch after another.
package recording

import (
	"bufio"
	"bytes"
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

var (
	errNotJSON   = errors.New("is damaged, or the file is not the file exporter's uncompressed JSON")
	errTruncated = errors.New("is cut short: the recording is truncated")
)

// Batches yields the recording's batches as it reads them, and stops after the first error.
func Batches(r io.Reader) iter.Seq2[plog.Logs, error] {
	return func(yield func(plog.Logs, error) bool) {
		objects := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		objects.Buffer(make([]byte, 1<<20), MaxBatchSize)
		objects.Split((&splitter{}).split)
		number := 1
		for ; objects.Scan(); number++ {
			logs, err := (&plog.JSONUnmarshaler{}).UnmarshalLogs(objects.Bytes())
			if err != nil {
				err = fmt.Errorf("batch %d is not OTLP JSON: %.100s", number, err.Error())
			}
			if !yield(logs, err) || err != nil {
				return
			}
		}
		switch err := objects.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(plog.Logs{}, fmt.Errorf("batch %d is larger than the limit of 64 MiB", number))
		case errors.Is(err, errNotJSON), errors.Is(err, errTruncated):
			yield(plog.Logs{}, fmt.Errorf("batch %d %w", number, err))
		case err != nil:
			yield(plog.Logs{}, err)
		}
	}
}

// splitter finds where each JSON object ends. encoding/json would take longer to do that than the
// rest of a replay takes. It keeps its place between calls, so no byte is scanned twice.
type splitter struct {
	at, depth int
	inString  bool
}

func (s *splitter) split(data []byte, atEOF bool) (advance int, object []byte, err error) {
	start := len(data) - len(bytes.TrimLeft(data, " \t\r\n"))
	if start == len(data) {
		return start, nil, nil
	}
	if data[start] != '{' {
		return 0, nil, errNotJSON
	}
	at, depth, inString := s.at, s.depth, s.inString
	for ; at < len(data); at++ {
		switch c := data[at]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			at++
		case inString && c == '\n': // a writer died here, and another appended
			return 0, nil, errTruncated
		case inString:
		case c == '{':
			depth++
		case c == '}':
			if depth--; depth == 0 {
				*s = splitter{}
				return at + 1, data[start : at+1], nil
			}
		}
	}
	*s = splitter{at, depth, inString}
	if atEOF {
		return 0, nil, errTruncated
	}
	return 0, nil, nil
}
