package main

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// These files are version 1 of their formats. Every release must read them, so they never change.
const (
	recordingPath = "testdata/schema-1.jsonl"
	policyPath    = "testdata/policy-1.yaml"
)

func gpusecctl(stdin string, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(args, strings.NewReader(stdin), &out, &errs)
	return code, out.String(), errs.String()
}

func recorded(t *testing.T) string {
	content, err := os.ReadFile(recordingPath)
	require.NoError(t, err)
	return string(content)
}

func TestReplayFindsTheRecordedDetection(t *testing.T) {
	code, stdout, stderr := gpusecctl("", "replay", recordingPath, "--policy", policyPath, "--json")
	require.Zero(t, code, stderr)
	var line map[string]any
	require.NoError(t, json.Unmarshal([]byte(stdout), &line))
	assert.Subset(t, line, map[string]any{
		"rule": "model-exfiltration", "severity": "high", "confidence": "high", "pid": 23540.0,
		"container_id": "dc775d3459739f02ca13bc725abe2c455fe868cb1afb89102453179708a2dc66",
		"layers":       []any{"memory", "context", "container", "host"},
	})
	assert.Contains(t, recorded(t), `"traceId":"`+line["id"].(string))
}

func TestFailOn(t *testing.T) {
	for severity, want := range map[string]int{"low": 1, "high": 1, "critical": 0, "loud": 2} {
		code, _, _ := gpusecctl("", "replay", recordingPath, "--fail-on", severity)
		assert.Equal(t, want, code, severity)
	}
}

func TestARecordingMayHaveBeenSavedAgain(t *testing.T) {
	clean := recorded(t)
	_, want, _ := gpusecctl(clean, "replay", "-")
	require.Contains(t, want, "Events: 33. Detections: 1.")
	var pretty bytes.Buffer
	for line := range strings.Lines(clean) {
		require.NoError(t, json.Indent(&pretty, []byte(line), "", "  "))
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, saved := range []string{"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"), strings.TrimSpace(clean), pretty.String(), utf16} {
		_, stdout, stderr := gpusecctl(saved, "replay", "-")
		assert.Equal(t, want, stdout, stderr)
	}
}

func TestBadInputGetsOneMessage(t *testing.T) {
	clean := recorded(t)
	for _, test := range []struct{ stdin, args, want string }{
		{"", "missing.jsonl", "open missing.jsonl: no such file or directory"},
		{"", "testdata", "is a directory"},
		{"", "", "replay takes one FILE"},
		{"", "-", "standard input holds no gpusec events"},
		{`{"resourceSpans": []}`, "-", "holds no gpusec events"},
		{"\x1f\x8b\x08", "-", "batch 1 is damaged, or the file is not the file exporter's uncompressed JSON"},
		{`{"resourceLogs": 5}`, "-", "batch 1 is not OTLP JSON"},
		{clean[:len(clean)/2], "-", "is cut short: the recording is truncated"},
		{clean[:200] + "\n" + clean, "-", "batch 1 is cut short"},
		{`{"x": "` + strings.Repeat("x", 64<<20), "-", "batch 1 is larger than the limit of 64 MiB"},
		{strings.ReplaceAll(clean, `version","value":{"intValue":"1"`, `version","value":{"intValue":"2"`), "-", "gpusec.schema.version is 2"},
		{clean, "- --policy missing.yaml", "policy: open missing.yaml"},
		{clean, "- --warmup 0s", "warmup 0s must be at least 1s"},
	} {
		code, _, stderr := gpusecctl(test.stdin, append([]string{"replay"}, strings.Fields(test.args)...)...)
		assert.Equal(t, 2, code, test.want)
		assert.Contains(t, stderr, test.want)
		assert.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
}

func TestWhatPrecedesATruncationIsStillReported(t *testing.T) {
	clean := recorded(t)
	code, stdout, _ := gpusecctl(clean[:len(clean)-100], "replay", "-")
	assert.Equal(t, 2, code)
	assert.Contains(t, stdout, "HIGH  model-exfiltration")
}
