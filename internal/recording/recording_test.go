package recording

import (
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/plog"
)

func FuzzABodyCannotEndItsBatch(f *testing.F) {
	for _, body := range []string{`}}}`, `"}`, `\`, `\"{`, "a\nb"} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		if !utf8.ValidString(body) {
			return
		}
		logs := plog.NewLogs()
		logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty().Body().SetStr(body)
		line, err := (&plog.JSONMarshaler{}).MarshalLogs(logs)
		require.NoError(t, err)
		var bodies []string
		for batch, err := range Batches(iotest.OneByteReader(strings.NewReader(string(line) + string(line) + "\n" + string(line)))) {
			require.NoError(t, err)
			bodies = append(bodies, batch.ResourceLogs().At(0).ScopeLogs().At(0).LogRecords().At(0).Body().Str())
		}
		require.Equal(t, []string{body, body, body}, bodies)
	})
}
