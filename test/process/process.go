package process

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ccmkit/ccmkit/internal/timing"
)

// Patience is how long a test waits for something that should happen. It is far
// longer than anything takes, since tests assert order and not speed.
const Patience = 3 * time.Minute

// Process is a running program. It is killed when its test ends.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Command returns a command that sees env, and none of the developer's
// credentials or kubeconfig.
func Command(t testing.TB, env []string, path string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(path, args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true"}, env...)
	return cmd
}

// Start runs a [Command] in the background. A failing test shows the end of its
// output, and a data race in it fails the test.
func Start(t testing.TB, env []string, path string, args ...string) *Process {
	t.Helper()
	p := &Process{cmd: Command(t, env, path, args...), log: filepath.Join(t.TempDir(), "output"), exited: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // Wait reports the exit code.
	}()
	t.Cleanup(func() {
		p.Signal(os.Kill)
		<-p.exited
		output := p.Output()
		if _, race, found := strings.Cut(output, "WARNING: DATA RACE"); found {
			t.Errorf("%s has a data race:%.6000s", filepath.Base(path), race)
		}
		if t.Failed() {
			t.Logf("the output of %s ends:\n%s", filepath.Base(path), output[max(0, len(output)-6000):])
		}
	})
	return p
}

// ID returns the process ID.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Wait returns how the process ended.
func (p *Process) Wait(t testing.TB) *os.ProcessState {
	t.Helper()
	select {
	case <-p.exited:
	case <-timing.After(Patience):
		t.Fatalf("%s did not exit", filepath.Base(p.cmd.Path))
	}
	return p.cmd.ProcessState
}

// Output returns what the process has printed on both streams.
func (p *Process) Output() string {
	output, err := os.ReadFile(p.log)
	if err != nil {
		return fmt.Sprintf("(no output: %v)", err)
	}
	return string(output)
}

// FreePort returns a loopback port that nothing listens on.
func FreePort(t testing.TB) int {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return listener.Addr().(*net.TCPAddr).Port
}

// Eventually waits until check returns nil, and fails with its last error after
// [Patience].
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	var last error
	if wait.PollUntilContextTimeout(t.Context(), 200*time.Millisecond, Patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}) != nil {
		t.Fatalf("waited in vain until %s: %v", what, last)
	}
}
