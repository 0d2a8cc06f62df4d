package rig

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	clientfake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ccmkit/ccmkit/fake"
)

// errNeverSent is the fate of a write that a frozen process tried to make.
var errNeverSent = fmt.Errorf("the process was frozen: %w", context.DeadlineExceeded)

// Freezer leaves a process as SIGSTOP and SIGCONT would: time has passed, its caches
// are stale, and the replies that it now reads are old.
//
// A test cannot stop goroutines, so it cuts them off instead. While the process is
// frozen, its watches deliver nothing. A call that had begun takes effect, and its
// reply waits, whatever its deadline. A new read waits before it is sent. A new write
// waits and then fails with no effect, so the process must decide again whether to
// make it.
type Freezer struct {
	client *fake.Client

	mu sync.Mutex
	// woken is nil while the process runs.
	woken         chan struct{}
	resumeWatches func()
}

// NewFreezer returns the freezer of the process that uses a client. Call it before
// the client's first request. See also [Freezer.Freezable].
func NewFreezer(client *fake.Client) *Freezer {
	f := &Freezer{client: client}
	// No fault of the client holds back a reply, so this goes around its reactor.
	generated := client.Interface.(*clientfake.Clientset)
	serve := generated.ReactionChain[0]
	generated.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		// Reactors are called with the clientset's mutex held.
		wait := func() bool {
			generated.Unlock()
			defer generated.Lock()
			return f.wait()
		}
		if wait() && slices.Contains(fake.Writes(), fake.Verb(action.GetVerb())) {
			return true, nil, errNeverSent
		}
		defer wait()
		return serve.React(action)
	})
	return f
}

// Freeze stops the process. It may be called from a fault's When, which freezes the
// process just after it sent that call.
func (f *Freezer) Freeze() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.woken == nil {
		f.woken = make(chan struct{})
		f.resumeWatches = f.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true})
	}
}

// Wake lets a frozen process go on. Its caches stay stale for that much longer.
func (f *Freezer) Wake(stale time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.woken == nil {
		return
	}
	close(f.woken)
	f.woken = nil
	if stale == 0 {
		f.resumeWatches()
	} else {
		time.AfterFunc(stale, f.resumeWatches)
	}
}

// Frozen reports whether the process is frozen.
func (f *Freezer) Frozen() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.woken != nil
}

// wait returns once the process runs, and reports whether it was frozen.
func (f *Freezer) wait() (waited bool) {
	f.mu.Lock()
	woken := f.woken
	f.mu.Unlock()
	if woken != nil {
		<-woken
	}
	return woken != nil
}
