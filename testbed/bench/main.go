// Command bench measures the collector beside its baselines, prints a table and writes dist/bench.json.
// docs/performance.md has the method and the current figures.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event/eventtest"
	"github.com/otelcol-gpusec/otelcol-gpusec/testbed/rig"
)

const rounds = 5

// result is one row. Ours and Baseline are medians of interleaved rounds; higher is better.
type result struct {
	Ours     float64    `json:"ours"`
	Range    [2]float64 `json:"range"`
	Baseline *float64   `json:"baseline"`
	Unit     string     `json:"unit"`
	Target   *float64   `json:"target"`
	Met      *bool      `json:"met"`
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func newResult(unit string, ours []float64) result {
	return result{Ours: median(ours), Range: [2]float64{slices.Min(ours), slices.Max(ours)}, Unit: unit}
}

func (r result) against(baseline, target float64) result {
	r.Baseline, r.Target, r.Met = &baseline, &target, new(r.Ours >= target)
	return r
}

func main() {
	bin := flag.String("bin", "bin", "the directory of the built programs")
	out := flag.String("out", "dist/bench.json", "where to write the results")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *bin, *out)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin, out string) error {
	dir, err := os.MkdirTemp("", "gpusec-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	policy := filepath.Join(dir, "policy.yaml")
	if err := os.WriteFile(policy, []byte(eventtest.Policy), 0o600); err != nil {
		return err
	}
	results := map[string]result{}
	if err := errors.Join(benchCorrelator(ctx, policy, results), benchReplay(ctx, bin, policy, results)); err != nil {
		return err
	}
	if err := rig.Check(bin); err != nil {
		fmt.Println("Kernel to OTLP is not measured:", err)
	} else if err := benchPipeline(ctx, bin, results); err != nil {
		return err
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "name\tours\trange\tbaseline\tratio\tunit\ttarget")
	number := func(value float64) string { return humanize.Comma(int64(value)) }
	for _, name := range slices.Sorted(maps.Keys(results)) {
		r := results[name]
		comparison, verdict := "\t", ""
		if r.Baseline != nil {
			comparison = fmt.Sprintf("%s\t%.2f", number(*r.Baseline), r.Ours / *r.Baseline)
			verdict = number(*r.Target) + map[bool]string{true: " met", false: " missed"}[*r.Met]
		}
		fmt.Fprintf(table, "%s\t%s\t%s-%s\t%s\t%s\t%s\n", name, number(r.Ours), number(r.Range[0]), number(r.Range[1]), comparison, r.Unit, verdict)
	}
	content, err := json.MarshalIndent(results, "", "  ")
	return errors.Join(err, table.Flush(), os.MkdirAll(filepath.Dir(out), 0o755), os.WriteFile(out, append(content, '\n'), 0o644))
}
