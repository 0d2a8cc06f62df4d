//go:build unix

package cli_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/ccmkit/ccmkit/internal/cli"
)

func TestAFileThatIsHugeOrNeverEndsIsRefused(t *testing.T) {
	dir := t.TempDir()
	huge, fifo := filepath.Join(dir, "huge"), filepath.Join(dir, "fifo")
	// The huge file is sparse, and nobody writes to the pipe.
	if err := errors.Join(os.WriteFile(huge, nil, 0o600), os.Truncate(huge, 1<<34), syscall.Mkfifo(fifo, 0o600)); err != nil {
		t.Fatal(err)
	}
	var reading sync.WaitGroup
	for path, want := range map[string]string{
		huge:        "MiB; check that it is the right file",
		"/dev/zero": "MiB; check that it is the right file",
		fifo:        "has not ended after 5s; give a regular file",
		dir:         "is a directory",
	} {
		check := func(flag string, err error) {
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
				t.Errorf("%s=%s gives %v, want %q", flag, path, err, want)
			}
		}
		reading.Go(func() { check("--kubeconfig", new(cli.Kubeconfigs).Check(new(path))) })
		reading.Go(func() {
			_, err := cli.Cloud{ConfigFile: path}.ReadConfig()
			check("--cloud-config", err)
		})
		if cli.CheckCredentials(path) == nil {
			t.Errorf("%s passes for a certificate", path)
		}
	}
	reading.Wait()
}
