package main

import (
	"github.com/spf13/cobra"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
)

func newPreflightCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "preflight",
		Short: "Say what keeps the sensors from starting here, if anything",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return sensor.Preflight() },
	}
}
