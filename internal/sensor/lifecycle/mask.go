package lifecycle

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/otelcol-gpusec/otelcol-gpusec/internal/sensor"
)

const (
	masked  = "***"
	maxArgs = 64
)

var (
	longOption  = regexp.MustCompile(`^--[a-z0-9][a-z0-9._-]{0,47}(?:=|$)|^--$`)
	shortOption = regexp.MustCompile(`^-[A-Za-z]`)
	hostAndPort = regexp.MustCompile(`^(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]+)?$`)
	plainPath   = regexp.MustCompile(`^@?/[\w./@+:-]*$`)
)

// maskArgs keeps the program, option names, and each URL's scheme and host. Any other value may be
// a token or a prompt.
func maskArgs(args []string, keepPaths bool) []string {
	kept := make([]string, 0, min(len(args), maxArgs+1))
	for i, arg := range args {
		if i == maxArgs || arg == sensor.CutArgument && i == len(args)-1 {
			return append(kept, sensor.CutArgument)
		}
		if i == 0 {
			kept = append(kept, maskProgram(arg))
			continue
		}
		name := longOption.FindString(arg)
		if name == "" {
			name = shortOption.FindString(arg) // the rest may be its value, as in -pSECRET
		}
		kept = append(kept, name+maskValue(arg[len(name):], keepPaths))
	}
	return kept
}

// maskProgram allows for a caller that puts a whole command line in the first argument.
func maskProgram(arg string) string {
	if program, _, more := strings.Cut(arg, " "); more {
		return program + " " + masked
	}
	return arg
}

func maskValue(value string, keepPaths bool) string {
	if value == "" || keepPaths && plainPath.MatchString(value) {
		return value
	}
	link, err := url.Parse(value)
	// With a "/", "?" or "#" in a password, what parses as the host is really the credentials.
	if err != nil || link.Scheme == "" || !hostAndPort.MatchString(link.Host) ||
		strings.Contains(link.Path+link.RawQuery+link.Fragment, "@") {
		return masked
	}
	return link.Scheme + "://" + link.Host
}
