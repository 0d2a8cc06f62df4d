package fake

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
)

// historySize is how many changes of one resource a watch can resume across.
const historySize = 1000

// object is any built-in type. One that is stored is never changed.
type object interface {
	runtime.Object
	metav1.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

func asObject(obj runtime.Object) (object, error) {
	if o, ok := obj.(object); ok {
		return o, nil
	}
	return nil, apierrors.NewBadRequest(fmt.Sprintf("the in-memory cluster cannot store a %T", obj))
}

func emptyLike(obj object) object {
	return reflect.New(reflect.TypeOf(obj).Elem()).Interface().(object)
}

func keyOf(obj object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// store is the state of a Cluster.
type store struct {
	mu      sync.Mutex
	tables  map[schema.GroupVersionResource]*table
	version int
	// serial makes UIDs and generated names, the same ones in every run.
	serial int
	// dependents finds the objects that have one owner, by that owner.
	dependents map[types.UID][]location
}

// table holds the objects of one resource.
type table struct {
	resource schema.GroupResource
	objects  map[types.NamespacedName]object
	watchers map[*watcher]struct{}
	// history holds every change after the version compacted.
	history   recent[change]
	compacted int
}

type location struct {
	table *table
	key   types.NamespacedName
}

// change is one write. A create has no before. A delete has an after too, which
// is not stored.
type change struct {
	version       int
	before, after object
	deleted       bool
}

func newStore() *store {
	// A version of zero would mean "any" to the watch that follows a list.
	return &store{version: 1, tables: map[schema.GroupVersionResource]*table{}, dependents: map[types.UID][]location{}}
}

func (s *store) table(resource schema.GroupVersionResource) *table {
	t := s.tables[resource]
	if t == nil {
		t = &table{
			resource: resource.GroupResource(),
			objects:  map[types.NamespacedName]object{},
			watchers: map[*watcher]struct{}{},
		}
		s.tables[resource] = t
	}
	return t
}

// serve answers any request but a watch.
func (s *store) serve(action clienttesting.Action) (runtime.Object, error) {
	obj, err := s.dispatch(action)
	if err != nil || obj == nil {
		return nil, err
	}
	return obj.DeepCopyObject(), nil
}

func (s *store) dispatch(action clienttesting.Action) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.table(action.GetResource())
	if sub := action.GetSubresource(); sub != "" && sub != "status" {
		return nil, apierrors.NewMethodNotSupported(t.resource, sub)
	}
	switch action := action.(type) {
	case clienttesting.GetActionImpl:
		return t.get(action.Namespace, action.Name)
	case clienttesting.ListActionImpl:
		return s.list(t, action)
	case clienttesting.CreateActionImpl:
		return s.create(t, action)
	case clienttesting.UpdateActionImpl:
		return s.update(t, action)
	case clienttesting.PatchActionImpl:
		return s.patch(t, action)
	case clienttesting.DeleteActionImpl:
		return nil, s.delete(t, action.Namespace, action.Name, action.DeleteOptions)
	case clienttesting.DeleteCollectionActionImpl:
		return nil, s.deleteCollection(t, action)
	}
	return nil, apierrors.NewMethodNotSupported(t.resource, action.GetVerb())
}

func (t *table) get(namespace, name string) (object, error) {
	if obj, ok := t.objects[types.NamespacedName{Namespace: namespace, Name: name}]; ok {
		return obj, nil
	}
	return nil, apierrors.NewNotFound(t.resource, name)
}

// selected returns the objects that match, in order of namespace and name.
func (t *table) selected(sel selector) []object {
	var objects []object
	for _, obj := range t.objects {
		if sel.matches(obj) {
			objects = append(objects, obj)
		}
	}
	slices.SortFunc(objects, func(a, b object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

func (s *store) list(t *table, action clienttesting.ListActionImpl) (runtime.Object, error) {
	list, err := scheme.Scheme.New(action.Kind.GroupVersion().WithKind(action.Kind.Kind + "List"))
	if err != nil {
		return nil, err
	}
	restrictions := action.ListRestrictions
	var items []runtime.Object
	for _, obj := range t.selected(selector{action.Namespace, restrictions.Labels, restrictions.Fields}) {
		items = append(items, obj)
	}
	list.(metav1.ListInterface).SetResourceVersion(strconv.Itoa(s.version))
	return list, meta.SetList(list, items)
}

// commit gives a change the next version, stores it and tells the watchers.
func (s *store) commit(t *table, c change) {
	s.version++
	c.version = s.version
	c.after.SetResourceVersion(strconv.Itoa(c.version))
	at := location{t, keyOf(c.after)}
	if c.deleted {
		delete(t.objects, at.key)
		s.moveDependent(at, soleOwner(c.before), "")
	} else {
		t.objects[at.key] = c.after
		s.moveDependent(at, soleOwner(c.before), soleOwner(c.after))
	}
	if len(t.history) == historySize {
		t.compacted = t.history[0].version
	}
	t.history.add(c, historySize)
	for w := range t.watchers {
		w.enqueue(c)
	}
	if c.deleted {
		for _, dependent := range slices.Clone(s.dependents[c.after.GetUID()]) {
			// Only a dependent that went with an earlier one can fail, as not found.
			_ = s.delete(dependent.table, dependent.key.Namespace, dependent.key.Name, metav1.DeleteOptions{})
		}
	}
}

func soleOwner(obj object) types.UID {
	if obj == nil || len(obj.GetOwnerReferences()) != 1 {
		return ""
	}
	return obj.GetOwnerReferences()[0].UID
}

func (s *store) moveDependent(at location, from, to types.UID) {
	if from == to {
		return
	}
	if rest := slices.DeleteFunc(s.dependents[from], func(l location) bool { return l == at }); len(rest) > 0 {
		s.dependents[from] = rest
	} else {
		delete(s.dependents, from)
	}
	if to != "" {
		s.dependents[to] = append(s.dependents[to], at)
	}
}
