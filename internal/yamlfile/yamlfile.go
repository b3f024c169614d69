// Package yamlfile reads the YAML files that users write, strictly, with errors that name the line.
package yamlfile

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxSize is the largest file that is read.
	MaxSize = 16 << 20
	// Version is the latest format of policy and rule files.
	Version = 1
)

var unknownKey = regexp.MustCompile(`field (\S+) not found in type \S+`)

// Decode returns the file's documents. An unknown key is an error, and so is a file with no content.
func Decode[T any](r io.Reader) ([]*T, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, errors.New("the file is larger than the limit of 16 MiB")
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	var documents []*T
	for {
		var document *T
		err := decoder.Decode(&document)
		if typeError, ok := errors.AsType[*yaml.TypeError](err); ok {
			return nil, errors.New(unknownKey.ReplaceAllString(strings.Join(typeError.Errors, "; "), `unknown key "$1"`))
		}
		switch {
		case errors.Is(err, io.EOF) && documents == nil:
			return nil, errors.New("the file is empty")
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
		case document != nil:
			documents = append(documents, document)
		}
	}
}

// Scalar is a single value that remembers its line.
type Scalar struct {
	Text string
	Line int `json:"-"`
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (s *Scalar) UnmarshalYAML(node *yaml.Node) error {
	s.Line = node.Line
	if node.Kind != yaml.ScalarNode {
		return s.Errorf("expected a single value")
	}
	s.Text = strings.TrimSpace(node.Value)
	return nil
}

// Errorf returns an error that points at the value, if it was written at all.
func (s Scalar) Errorf(format string, args ...any) error {
	if s.Line == 0 {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("line %d: %w", s.Line, fmt.Errorf(format, args...))
}

// Parse hands the value to a type that parses text.
func (s Scalar) Parse(into encoding.TextUnmarshaler) error {
	if err := into.UnmarshalText([]byte(s.Text)); err != nil {
		return s.Errorf("%w", err)
	}
	return nil
}

// CheckVersion accepts a file that names no version, or one that this release reads.
func CheckVersion(version int) error {
	if version < 0 || version > Version {
		return fmt.Errorf("version is %d, but this release reads up to %d", version, Version)
	}
	return nil
}
