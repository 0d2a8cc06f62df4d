package fake

import (
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// selector chooses the objects of a list or a watch.
type selector struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (s selector) matches(obj object) bool {
	return obj != nil &&
		(s.namespace == "" || s.namespace == obj.GetNamespace()) &&
		s.labels.Matches(labels.Set(obj.GetLabels())) &&
		s.fields.Matches(objectFields{obj})
}

// objectFields finds an object's fields by their JSON paths, such as
// "spec.nodeName". A real server allows only a few for each type.
type objectFields struct{ obj object }

func (f objectFields) Has(path string) bool { return f.find(path).IsValid() }

func (f objectFields) Get(path string) string {
	if value := f.find(path); value.IsValid() {
		return fmt.Sprint(value)
	}
	return ""
}

func (f objectFields) find(path string) reflect.Value {
	value := reflect.ValueOf(f.obj).Elem()
	for name := range strings.SplitSeq(path, ".") {
		value = reflect.Indirect(jsonField(value, name))
	}
	return value
}

func jsonField(parent reflect.Value, name string) reflect.Value {
	if parent.Kind() == reflect.Struct {
		for f, value := range parent.Fields() {
			if tagged, _, _ := strings.Cut(f.Tag.Get("json"), ","); tagged == name {
				return value
			}
		}
	}
	return reflect.Value{}
}
