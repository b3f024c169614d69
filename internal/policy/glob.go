package policy

import (
	"slices"
	"strings"
)

// glob is a pattern in which * stands for any text, slashes and dots too. It holds the text
// around the stars. The nil glob sets no condition.
type glob []string

func newGlob(pattern string) glob {
	if pattern == "" {
		return nil
	}
	return strings.Split(pattern, "*")
}

// matches reports whether one of the values fits. An empty value is not known, and fits no pattern.
func (g glob) matches(values ...string) bool {
	return g == nil || slices.ContainsFunc(values, g.fits)
}

func (g glob) fits(value string) bool {
	rest, ok := strings.CutPrefix(value, g[0])
	if value == "" || !ok {
		return false
	}
	if len(g) == 1 {
		return rest == ""
	}
	for _, part := range g[1 : len(g)-1] {
		if _, rest, ok = strings.Cut(rest, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, g[len(g)-1])
}
