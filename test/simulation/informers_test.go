package simulation

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// An informer calls its handlers, and lists its objects, in the order of a map. That
// decides which controller gets the cloud's limiter first. This file has the seed decide.

// maxNudge is enough to give a step an instant of its own, and too short for a rule to mind.
const maxNudge = time.Microsecond

// nodesFor returns one controller's view of its process's Node informer.
func (w *world) nodesFor(p *process, controller string, nodes rig.Nodes) rig.Nodes {
	return seededNodes{nodes, seededInformer{
		SharedIndexInformer: nodes.Informer(), process: p, dice: w.luck("the Nodes of " + controller),
		// Its first refresh would tie with its first lookups. The others list under a lock,
		// and virtual time stands still while a goroutine waits for one.
		nudgeLists: controller == "initializer",
	}}
}

type seededNodes struct {
	rig.Nodes
	informer seededInformer
}

func (n seededNodes) Informer() cache.SharedIndexInformer { return n.informer }

type seededInformer struct {
	cache.SharedIndexInformer
	process    *process
	dice       dice
	nudgeLists bool
}

// newNudge returns a short wait. It ends with the process, since an informer that stops
// holds a lock until its handlers have returned.
func (i seededInformer) newNudge() func() {
	d := i.dice.split()
	return func() { timing.Sleep(i.process.ctx, d.between(1, maxNudge)) }
}

func (i seededInformer) AddEventHandlerWithOptions(
	handler cache.ResourceEventHandler, opts cache.HandlerOptions,
) (cache.ResourceEventHandlerRegistration, error) {
	nudge := i.newNudge()
	nudge() // Nothing else runs at that instant, so the handler's first adds are just these.
	present := byName(i.SharedIndexInformer.GetIndexer().List())
	return i.SharedIndexInformer.AddEventHandlerWithOptions(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			if nudge(); len(present) > 0 {
				obj, present = present[0], present[1:]
			}
			handler.OnAdd(obj, initial)
		},
		UpdateFunc: func(before, after any) { nudge(); handler.OnUpdate(before, after) },
		DeleteFunc: func(obj any) { nudge(); handler.OnDelete(obj) },
	}, opts)
}

func (i seededInformer) GetIndexer() cache.Indexer {
	indexer := sortedIndexer{Indexer: i.SharedIndexInformer.GetIndexer()}
	if i.nudgeLists {
		indexer.nudge = i.newNudge()
	}
	return indexer
}

type sortedIndexer struct {
	cache.Indexer
	nudge func()
}

func (i sortedIndexer) List() []any {
	if i.nudge != nil {
		i.nudge()
	}
	return byName(i.Indexer.List())
}

func byName(objects []any) []any {
	slices.SortFunc(objects, func(a, b any) int {
		return cmp.Compare(a.(metav1.Object).GetName(), b.(metav1.Object).GetName())
	})
	return objects
}
