package informer

import (
	"context"
	"reflect"
	"sync"

	"k8s.io/client-go/tools/cache"
)

// Set holds one informer of each kind for the controllers of a manager. An informer
// runs while some controller uses it. The zero value is empty.
type Set struct {
	mu      sync.Mutex
	running map[reflect.Type]*sharedInformer
}

type sharedInformer struct {
	cache.SharedIndexInformer
	users  int
	cancel context.CancelFunc
	ended  chan struct{}
}

type setKey struct{}

// WithSet returns a context whose controllers share the informers of a set. Without
// one, a controller has informers of its own.
func WithSet(ctx context.Context, s *Set) context.Context {
	return context.WithValue(ctx, setKey{}, s)
}

func setIn(ctx context.Context) *Set {
	if s, ok := ctx.Value(setKey{}).(*Set); ok {
		return s
	}
	return &Set{}
}

// Open returns the running cache of Out, and has [Watch.Sync] wait for it. The type
// Out names the kind, so all who ask for one type must give the same trim.
//
// If the set has no such informer yet, it runs the one given. The cache holds what
// trim returns, which must keep the object's [Identity]. If In and Out are one type,
// trim may be given its own result.
func Open[In, Out Object](w *Watch, informer cache.SharedIndexInformer, trim func(In) Out) Cache[Out] {
	// It fails only for an informer that has started.
	_ = informer.SetTransform(func(obj any) (any, error) {
		if whole, ok := obj.(In); ok {
			return trim(whole), nil
		}
		return obj, nil
	})
	kind := reflect.TypeFor[Out]()
	c := CacheOf[Out](w.set.acquire(w.ctx, kind, informer))
	w.stops = append(w.stops, func() { w.set.release(kind) })
	Await(w, c)
	return c
}

func (s *Set) acquire(ctx context.Context, kind reflect.Type, informer cache.SharedIndexInformer) cache.SharedIndexInformer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		s.running = map[reflect.Type]*sharedInformer{}
	}
	if s.running[kind] == nil {
		// It may outlast the controller that started it.
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		shared := &sharedInformer{SharedIndexInformer: informer, cancel: cancel, ended: make(chan struct{})}
		s.running[kind] = shared
		go func() {
			defer close(shared.ended)
			informer.RunWithContext(ctx)
		}()
	}
	s.running[kind].users++
	return s.running[kind].SharedIndexInformer
}

func (s *Set) release(kind reflect.Type) {
	s.mu.Lock()
	shared := s.running[kind]
	shared.users--
	last := shared.users == 0
	if last {
		delete(s.running, kind)
	}
	s.mu.Unlock()
	if last {
		shared.cancel()
		<-shared.ended
	}
}
