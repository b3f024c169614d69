package gpucontainerreceiver

import "github.com/otelcol-gpusec/otelcol-gpusec/receiver/internal/sensorreceiver"

// Config is the receiver's configuration.
type Config struct {
	sensorreceiver.Scope `mapstructure:",squash"`
}

// Validate implements confmap.Validator.
func (c *Config) Validate() error { return c.Check() }
