package lifecycle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMaskArgs(t *testing.T) {
	for arg, want := range map[string]string{
		"--verbose":                            "--verbose",
		"--":                                   "--",
		"-v":                                   "-v",
		"--api-key=s3cret":                     "--api-key=***",
		"-ps3cret":                             "-p***",
		"-12345":                               "***",
		"--S3cretThatStartsWithDashes":         "***",
		"--token s3cret":                       "***",
		"HF_TOKEN=s3cret":                      "***",
		"/data/s3cret":                         "***",
		"s3://bucket/s3cret":                   "s3://bucket",
		"--url=https://u:s3cret@a.example:8/x": "--url=https://a.example:8",
		"https://a.example?key=s3cret":         "https://a.example",
		"https://s3cret/x@a.example":           "***",
		"https://user:123/s3cret@a.example":    "***",
		"sqlserver://db;password=s3cret":       "***",
	} {
		assert.Equal(t, []string{"tool", want}, maskArgs([]string{"tool", arg}, false))
	}
	assert.Equal(t, []string{"curl ***"}, maskArgs([]string{"curl -u s3cret"}, false))
	assert.Equal(t, []string{"hook", "--ldconfig=@/sbin/ldconfig", "/run/root", "***"},
		maskArgs([]string{"hook", "--ldconfig=@/sbin/ldconfig", "/run/root", "/x?key=s3cret"}, true))
	assert.Len(t, maskArgs(slices.Repeat([]string{"x"}, 2000), false), maxArgs+1)
}
