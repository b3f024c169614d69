package correlate

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/component"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/yamlfile"
)

//go:embed rules/*.yaml
var builtin embed.FS

// LoadRules returns the built-in rules and those in dir, if it is not "". A rule in dir replaces
// the built-in one with its id.
func LoadRules(dir string, telemetry component.TelemetrySettings) ([]*Rule, error) {
	conditions, err := newConditionParser(telemetry)
	if err != nil {
		return nil, err
	}
	rules, err := readRules(builtin, "rules", conditions)
	if err != nil {
		return nil, fmt.Errorf("built-in rules: %w", err)
	}
	if dir != "" {
		if _, err := os.ReadDir(dir); err != nil {
			return nil, fmt.Errorf("rules: %w", err)
		}
		own, err := readRules(os.DirFS(dir), ".", conditions)
		if err != nil {
			return nil, fmt.Errorf("rules in %s: %w", dir, err)
		}
		maps.Copy(rules, own)
	}
	return slices.SortedFunc(maps.Values(rules), func(a, b *Rule) int { return strings.Compare(a.id, b.id) }), nil
}

func readRules(files fs.FS, dir string, conditions conditionParser) (map[string]*Rule, error) {
	entries, err := fs.ReadDir(files, dir)
	if err != nil {
		return nil, err
	}
	rules := map[string]*Rule{}
	for _, entry := range entries {
		// Hidden files are editors' backups, and the inner workings of a mounted ConfigMap.
		extension := strings.ToLower(path.Ext(entry.Name()))
		if strings.HasPrefix(entry.Name(), ".") || extension != ".yaml" && extension != ".yml" {
			continue
		}
		if err := addRules(rules, files, path.Join(dir, entry.Name()), conditions); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	return rules, nil
}

func addRules(rules map[string]*Rule, files fs.FS, name string, conditions conditionParser) error {
	file, err := files.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	documents, err := yamlfile.Decode[ruleFile](file, "where", "confirmed_by", "count", "bytes", "within", "after")
	if err != nil {
		return err
	}
	for _, document := range documents {
		rule, err := compileRule(document, conditions)
		if err != nil {
			return err
		}
		if rules[rule.id] != nil {
			return document.ID.Errorf("rule %s is defined twice", rule.id)
		}
		rules[rule.id] = rule
	}
	return nil
}
