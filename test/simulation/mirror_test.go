package simulation

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// author is who made a change, as the timeline names them.
type author string

const (
	byWorld       author = "k8s"
	byControllers author = "ccmkit"
)

// mirror is the API server's objects of one kind, which must not be changed.
type mirror[T metav1.Object] struct {
	watch  watch.Interface
	byName map[string]T
	// changed gets nil for the side that does not exist.
	changed func(by author, before, after T)
}

func newMirror[T metav1.Object](w watch.Interface, changed func(by author, before, after T)) mirror[T] {
	return mirror[T]{watch: w, byName: map[string]T{}, changed: changed}
}

// step takes in one change, and reports whether there was one.
func (m mirror[T]) step(by author) bool {
	select {
	case event := <-m.watch.ResultChan():
		after := event.Object.(T)
		name := after.GetName()
		before := m.byName[name]
		if m.byName[name] = after; event.Type == watch.Deleted {
			delete(m.byName, name)
		}
		m.changed(by, before, m.byName[name])
		return true
	default:
		return false
	}
}

// all returns the objects in order of name.
func (m mirror[T]) all() []T {
	objects := make([]T, 0, len(m.byName))
	for _, name := range slices.Sorted(maps.Keys(m.byName)) {
		objects = append(objects, m.byName[name])
	}
	return objects
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}
