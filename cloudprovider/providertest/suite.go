package providertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/adapted"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// suite is the state of one run of Check.
type suite struct {
	Harness
	caps cloudprovider.Capabilities
	// unwrapped are caps without the limiter of cloudprovider.Wrap, if they have one.
	unwrapped cloudprovider.Capabilities
	// origin is nil unless the provider was written for upstream.
	origin *adapted.Origin
	seen   *observations
	// notes are what the current check has found besides its outcome.
	notes []string
	// cleanups undo what the current check made, last first.
	cleanups []func(context.Context) error
	// podCIDRs counts those handed out.
	podCIDRs int
}

func (s *suite) run(ctx context.Context, c check) error {
	err := recovering(func() error { return c.run(s, ctx) })
	// An interrupted run must not leave machines running, nor hang on them.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*s.Patience)
	defer cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		// After a breach, a failed cleanup is most likely the same news again.
		if failed := recovering(func() error { return cleanup(ctx) }); failed != nil && (err == nil || isSkipped(err)) {
			err = fmt.Errorf("cleaning up: %w", failed)
		}
	}
	s.cleanups = nil
	return err
}

// cleanup runs undo when the current check ends.
func (s *suite) cleanup(undo func(context.Context) error) { s.cleanups = append(s.cleanups, undo) }

func recovering(do func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v; return an error instead\n%s", p, debug.Stack())
		}
	}()
	return do()
}

// eventually returns nil as soon as look does, or its last error once an answer
// can no longer be excused as lagging.
func (s *suite) eventually(ctx context.Context, look func() error) error {
	deadline := time.Now().Add(s.Patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := look()
		if err == nil || !time.Now().Before(deadline) {
			return err
		}
		if !timing.Sleep(ctx, pause) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// hasKind reports whether err is of the kind that the contract names.
func (s *suite) hasKind(err, kind error) bool {
	return errors.Is(err, kind) || err != nil && s.ErrorsLackKinds && cloudprovider.KindOf(err) == nil
}

// machine is one that a check launched.
type machine struct {
	*v1.Node
	terminated bool
}

// launch starts a machine that lives until the current check ends.
func (s *suite) launch(ctx context.Context) (*machine, error) {
	node, err := s.Launch(ctx)
	if err != nil {
		return nil, fmt.Errorf("the harness's Launch failed: %w", err)
	}
	if node == nil || node.Name == "" {
		return nil,
			errors.New("the harness's Launch returned no named Node; return the Node that the machine would register")
	}
	m := &machine{Node: node.DeepCopy()}
	m.UID = cmp.Or(m.UID, uuid.NewUUID())
	s.cleanup(func(ctx context.Context) error { return s.terminate(ctx, m) })
	return m, nil
}

func (s *suite) launchMany(ctx context.Context, n int) ([]*machine, error) {
	machines := make([]*machine, n)
	for i := range machines {
		var err error
		if machines[i], err = s.launch(ctx); err != nil {
			return nil, err
		}
	}
	return machines, nil
}

func (s *suite) terminate(ctx context.Context, m *machine) error {
	if m.terminated {
		return nil
	}
	m.terminated = true
	return m.undergo(ctx, "Terminate", s.Terminate)
}

// undergo applies one of the harness's functions to the machine.
func (m *machine) undergo(ctx context.Context, name string, act func(context.Context, *v1.Node) error) error {
	if err := act(ctx, m.DeepCopy()); err != nil {
		return fmt.Errorf("the harness's %s failed for %s: %w", name, m.Name, err)
	}
	return nil
}

// unregistered returns the machine's Node as it is before initialization.
func (m *machine) unregistered() *v1.Node {
	node := m.DeepCopy()
	node.Spec.ProviderID = ""
	return node
}

// askAbout makes a lookup in batches that the provider accepts, and checks what
// every lookup must keep to.
func askAbout[A any](s *suite, method string, nodes []*v1.Node, ask func([]*v1.Node) ([]A, error)) ([]A, error) {
	var answers []A
	for batch := range slices.Chunk(nodes, cmp.Or(s.caps.MaxBatch, 100)) {
		sent := make([]*v1.Node, len(batch))
		for i, node := range batch {
			sent[i] = node.DeepCopy()
		}
		got, err := ask(sent)
		switch {
		case !equality.Semantic.DeepEqual(sent, batch):
			return nil, fmt.Errorf("%s changed its request; "+
				"the Nodes come from a shared cache, so copy before you write or sort", method)
		case err != nil:
			return nil, &callError{method, err}
		case len(got) != len(batch):
			return nil, fmt.Errorf("%s gave %d answers about %d Nodes; give one for each, in the request's order",
				method, len(got), len(batch))
		}
		answers = append(answers, got...)
	}
	return answers, nil
}

// callError is a lookup that failed as a whole.
type callError struct {
	method string
	cause  error
}

func (e *callError) Unwrap() error { return e.cause }
func (e *callError) Error() string {
	return fmt.Sprintf("%s failed: %v; trouble with one Node belongs in that Node's Err", e.method, e.cause)
}

// strangers returns a Node of another provider, and one that no machine has.
func strangers() (foreign, unknown *v1.Node) {
	foreign, unknown = &v1.Node{}, &v1.Node{}
	foreign.Name, foreign.Spec.ProviderID = "providertest-foreign", "providertest-other://rack-1/machine-1"
	unknown.Name = "providertest-unknown"
	return foreign, unknown
}
