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
	clients []*fake.Client

	mu sync.Mutex
	// woken is nil while the process runs.
	woken chan struct{}
	// stalls end the faults that hold the watches back.
	stalls []func()
}

// NewFreezer returns the freezer of the process that uses the clients. Call it before
// their first request. See also [Freezer.Freezable].
func NewFreezer(clients ...*fake.Client) *Freezer {
	f := &Freezer{clients: clients}
	for _, client := range clients {
		f.cover(client)
	}
	return f
}

func (f *Freezer) cover(client *fake.Client) {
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
}

// Freeze stops the process. It may be called from a fault's When, which freezes the
// process just after it sent that call.
func (f *Freezer) Freeze() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.woken == nil {
		f.woken, f.stalls = make(chan struct{}), nil
		for _, client := range f.clients {
			f.stalls = append(f.stalls, client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true}))
		}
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
	for _, end := range f.stalls {
		if stale == 0 {
			end()
		} else {
			time.AfterFunc(stale, end)
		}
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
