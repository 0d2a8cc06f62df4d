package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	maxCloudConfigMiB = 1
	// maxKubeconfigMiB has room for a thousand clusters with their certificates.
	maxKubeconfigMiB = 8
	// pipeTimeout is how long a pipe or a device has to deliver a whole file.
	pipeTimeout = 5 * time.Second
)

// readFile refuses a file that is huge or never ends.
func readFile(path string, maxMiB int64) (content []byte, regular bool, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, false, err
	}
	if info.Mode().IsRegular() {
		content, err = readAtMost(path, maxMiB)
		return content, true, err
	}
	// Opening a pipe waits for its writer, and nothing can interrupt that.
	var piped []byte
	done := make(chan error, 1)
	go func() {
		var err error
		piped, err = readAtMost(path, maxMiB)
		done <- err
	}()
	select {
	case err := <-done:
		return piped, false, err
	case <-timing.After(pipeTimeout):
		return nil, false, fmt.Errorf("%s is a pipe or a device, and has not ended after %v; give a regular file",
			path, pipeTimeout)
	}
}

func readAtMost(path string, maxMiB int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // It is only read.
	limit := maxMiB << 20
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB; check that it is the right file", path, maxMiB)
	}
	return content, err
}

// Kubeconfigs checks files before client-go reads them, which it does without a limit.
type Kubeconfigs struct{ pipes []*os.File }

// Check refuses a kubeconfig that is huge or never ends. Otherwise it makes path fit
// for client-go: a pipe can be read only once, so another with its content takes its
// place. A file that is missing is left to client-go, which may do without it.
func (k *Kubeconfigs) Check(path *string) error {
	content, regular, err := readFile(*path, maxKubeconfigMiB)
	switch {
	case os.IsNotExist(err):
		return nil
	case err != nil || regular:
		return err
	case len(content) == 0:
		*path = os.DevNull
		return nil
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return fmt.Errorf("pass on %s: %w", *path, err)
	}
	go func() {
		// These fail only if client-go never reads the pipe.
		_, _ = io.Copy(writer, bytes.NewReader(content))
		_ = writer.Close()
	}()
	k.pipes, *path = append(k.pipes, reader), fmt.Sprint("/dev/fd/", reader.Fd())
	return nil
}

// Release ends the pipes that Check made. Call it once client-go has read them.
func (k *Kubeconfigs) Release() {
	for _, pipe := range k.pipes {
		_ = pipe.Close() // It is only read.
	}
}

// CheckCredentials refuses a certificate, key or token file that is huge or may never end.
// client-go reads those more than once, so no pipe will do.
func CheckCredentials(paths ...string) error {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxKubeconfigMiB<<20) {
			return fmt.Errorf("it names %s, which is no regular file of at most %d MiB; check that path", path, maxKubeconfigMiB)
		}
	}
	return nil
}
