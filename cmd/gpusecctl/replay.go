package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/event"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/replay"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/timeline"
)

// detectionLine is a line of --json.
type detectionLine struct {
	Rule        string         `json:"rule"`
	Severity    event.Severity `json:"severity"`
	Confidence  string         `json:"confidence"`
	ContainerID string         `json:"container_id"`
	PID         int64          `json:"pid"`
	Layers      []event.Layer  `json:"layers"`
	ID          string         `json:"id"`
	Revision    int64          `json:"revision"`
	JoinedBy    string         `json:"joined_by"`
	Time        time.Time      `json:"time"`
	Summary     string         `json:"summary"`
}

func newReplayCommand() *cobra.Command {
	config := replay.DefaultConfig()
	var asJSON bool
	var failOn event.Severity
	command := &cobra.Command{
		Use:   "replay FILE",
		Short: "Run the correlation processor over a recording",
		Long: "Run the correlation processor over the OTLP JSON that the file exporter wrote. FILE may be - for\n" +
			"standard input. Detections in the recording are ignored and worked out afresh.",
		Example: "  gpusecctl replay dist/demo/logs.jsonl --policy dist/demo/policy.yaml\n" +
			"  gpusecctl replay logs.jsonl --json --fail-on high",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("replay takes one FILE, or - for standard input, and got %d", len(args))
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			input, name := command.InOrStdin(), "standard input"
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				input, name = file, args[0]
			}
			write := timeline.WriteDetection
			if asJSON {
				write = writeJSON
			}
			var worst event.Severity
			counts, err := replay.Run(command.Context(), config, name, input, func(origin *event.Origin, d *event.Detection) error {
				worst = max(worst, d.Severity)
				return write(command.OutOrStdout(), origin, d)
			})
			if err != nil {
				return err
			}
			if !asJSON {
				command.Printf("\nEvents: %d. Detections: %d.\n", counts.Events, counts.Detections)
			}
			if failOn != 0 && worst >= failOn {
				return errFinding
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVar(&config.Policy, "policy", "", "policy `file`; without one, the verdicts in the recording stand")
	flags.StringVar(&config.Rules, "rules", "", "`directory` of rule files, added to the built-in rules")
	flags.DurationVar(&config.Warmup, "warmup", config.Warmup, "how long a workload's baseline is learned")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object per detection")
	flags.TextVar(&failOn, "fail-on", failOn, "exit with 1 on a detection of this `severity` or above: low, medium, high, critical")
	return command
}

func writeJSON(w io.Writer, origin *event.Origin, d *event.Detection) error {
	return json.NewEncoder(w).Encode(detectionLine{
		Rule:        d.Rule,
		Severity:    d.Severity,
		Confidence:  d.Confidence,
		ContainerID: origin.Workload.ContainerID,
		PID:         d.Process.PID,
		Layers:      d.Layers(),
		ID:          d.ID.String(),
		Revision:    d.Revision,
		JoinedBy:    d.JoinedBy,
		Time:        d.Time,
		Summary:     d.Summary,
	})
}
