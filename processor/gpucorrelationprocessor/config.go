package gpucorrelationprocessor

import (
	"fmt"
	"time"

	"go.opentelemetry.io/collector/component"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/correlate"
	"github.com/otelcol-gpusec/otelcol-gpusec/internal/policy"
)

// Config is the processor's configuration.
type Config struct {
	// Policy is the path of a policy file. Without one, every baseline is learned.
	Policy string `mapstructure:"policy"`
	// Rules is a directory of rule files, which add to the built-in rules or replace them by id.
	Rules string `mapstructure:"rules"`
	// Warmup is how long after a workload is first seen its baseline is learned.
	Warmup time.Duration `mapstructure:"warmup"`
}

func defaultConfig() component.Config { return &Config{Warmup: 10 * time.Minute} }

// Validate leaves the files to newEngine, which the collector's validate command also reaches.
func (c *Config) Validate() error {
	if c.Warmup < time.Second {
		return fmt.Errorf("warmup %s must be at least 1s", c.Warmup)
	}
	return nil
}

func (c *Config) newEngine(telemetry component.TelemetrySettings) (*correlate.Engine, error) {
	rules, err := correlate.LoadRules(c.Rules, telemetry)
	if err != nil {
		return nil, err
	}
	var declared *policy.Policy
	if c.Policy != "" {
		if declared, err = policy.Load(c.Policy); err != nil {
			return nil, err
		}
	}
	return correlate.NewEngine(rules, declared, c.Warmup), nil
}
