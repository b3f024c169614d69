package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event/eventtest"
)

// benchReplay times the whole command, on a recording and on one ten times as long.
func benchReplay(ctx context.Context, bin, policy string, results map[string]result) error {
	events := stream(100)
	for _, length := range []int{streamLength / 10, streamLength} {
		var recording []byte
		for batch := range slices.Chunk(events[len(events)-length:], batchLength) {
			line, err := (&plog.JSONMarshaler{}).MarshalLogs(eventtest.Logs(batch...))
			if err != nil {
				return err
			}
			recording = append(append(recording, line...), '\n')
		}
		path := filepath.Join(filepath.Dir(policy), "logs.jsonl")
		if err := os.WriteFile(path, recording, 0o600); err != nil {
			return err
		}
		var rates []float64
		for range rounds {
			start := time.Now()
			found, err := exec.CommandContext(ctx, filepath.Join(bin, "gpusecctl"), "replay", path, "--policy", policy, "--json").Output()
			if err != nil || len(found) == 0 {
				return errors.Join(err, errors.New("replay did not find the theft"))
			}
			rates = append(rates, float64(length)/time.Since(start).Seconds())
		}
		results[fmt.Sprintf("replay_%d_events", length)] = newResult("events/s", rates)
	}
	return nil
}
