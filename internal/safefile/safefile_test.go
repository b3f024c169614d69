package safefile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOpenInRoot(t *testing.T) {
	outside := t.TempDir()
	root := filepath.Join(outside, "root")
	require.NoError(t, errors.Join(
		os.Mkdir(root, 0o700),
		os.WriteFile(filepath.Join(outside, "file"), []byte("outside"), 0o600),
		os.WriteFile(filepath.Join(root, "file"), []byte("inside"), 0o600),
		os.Symlink("/file", filepath.Join(root, "absolute")),
		os.Symlink(filepath.Join(outside, "file"), filepath.Join(root, "escape")),
		unix.Mkfifo(filepath.Join(root, "fifo"), 0o600),
	))
	for _, path := range []string{"/file", "../file", "absolute"} {
		file, err := OpenInRoot(root, path, 6)
		require.NoError(t, err)
		content, err := io.ReadAll(file)
		require.NoError(t, errors.Join(err, file.Close()))
		assert.Equal(t, "inside", string(content))
	}
	_, err := OpenInRoot(root, "escape", 99)
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = OpenInRoot(root, "fifo", 99)
	require.EqualError(t, err, "fifo is not a regular file")
	_, err = OpenInRoot(root, "file", 5)
	require.EqualError(t, err, "file is larger than the limit of 5 bytes")
}
