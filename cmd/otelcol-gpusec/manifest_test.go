package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The builder only copies the manifest's versions into labels, so nothing else would notice a drift.
func TestTheManifestNamesTheVersionsThatAreLinked(t *testing.T) {
	manifest, err := os.ReadFile("../../builder-config.yaml")
	require.NoError(t, err)
	goMod, err := os.ReadFile("../../go.mod")
	require.NoError(t, err)
	stock := regexp.MustCompile(`gomod: (\S*(?:go\.opentelemetry|open-telemetry)\S+ v\S+)`).FindAllSubmatch(manifest, -1)
	require.NotEmpty(t, stock)
	for _, module := range stock {
		assert.Contains(t, string(goMod), "\t"+string(module[1])+"\n")
	}
}
