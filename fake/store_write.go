package fake

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clienttesting "k8s.io/client-go/testing"
)

var errModified = errors.New("the object has been modified; please apply your changes to the latest version and try again")

func (s *store) create(t *table, action clienttesting.CreateActionImpl) (object, error) {
	obj, err := inNamespace(action.Object, action.Namespace)
	if err != nil {
		return nil, err
	}
	if obj.GetResourceVersion() != "" {
		return nil, apierrors.NewBadRequest("resourceVersion should not be set on objects to be created")
	}
	obj.SetUID("")
	obj.SetCreationTimestamp(metav1.Time{})
	obj.SetDeletionTimestamp(nil)
	return s.insert(t, obj, len(action.CreateOptions.DryRun) > 0)
}

// insert stores a new object, and fills in the identity that it lacks.
func (s *store) insert(t *table, obj object, dryRun bool) (object, error) {
	s.serial++
	if obj.GetName() == "" {
		if obj.GetGenerateName() == "" {
			return nil, invalid(obj, field.Required(field.NewPath("metadata", "name"), "name or generateName is required"))
		}
		obj.SetName(fmt.Sprintf("%s%05d", obj.GetGenerateName(), s.serial))
	}
	if _, taken := t.objects[keyOf(obj)]; taken {
		return nil, apierrors.NewAlreadyExists(t.resource, obj.GetName())
	}
	if obj.GetUID() == "" {
		obj.SetUID(types.UID(fmt.Sprintf("%08x-0000-4000-8000-000000000000", s.serial)))
	}
	if obj.GetCreationTimestamp().Time.IsZero() {
		obj.SetCreationTimestamp(metav1.Now())
	}
	stored, _, err := overTheWire(obj)
	if err == nil && !dryRun {
		s.commit(t, change{after: stored})
	}
	return stored, err
}

func (s *store) update(t *table, action clienttesting.UpdateActionImpl) (object, error) {
	obj, err := inNamespace(action.Object, action.Namespace)
	if err != nil {
		return nil, err
	}
	old, err := t.get(action.Namespace, obj.GetName())
	if err != nil {
		return nil, err
	}
	if uid := obj.GetUID(); uid != "" {
		if err := t.check(old, &metav1.Preconditions{UID: &uid}); err != nil {
			return nil, err
		}
	}
	return s.replace(t, old, obj, action.Subresource, len(action.UpdateOptions.DryRun) > 0)
}

func (s *store) patch(t *table, action clienttesting.PatchActionImpl) (object, error) {
	old, err := t.get(action.Namespace, action.Name)
	if err != nil {
		return nil, err
	}
	obj, err := patched(old, action.PatchType, action.Patch)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("cannot patch %s %q: %v", t.resource, action.Name, err))
	}
	if keyOf(obj) != keyOf(old) {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("a patch cannot rename %s %q", t.resource, action.Name))
	}
	return s.replace(t, old, obj, action.Subresource, len(action.PatchOptions.DryRun) > 0)
}

func patched(old object, patchType types.PatchType, patch []byte) (object, error) {
	data, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	switch patchType {
	case types.StrategicMergePatchType:
		data, err = strategicpatch.StrategicMergePatch(data, patch, old)
	case types.MergePatchType:
		data, err = jsonpatch.MergePatch(data, patch)
	case types.JSONPatchType:
		var steps jsonpatch.Patch
		if steps, err = jsonpatch.DecodePatch(patch); err == nil {
			data, err = steps.Apply(data)
		}
	default:
		err = fmt.Errorf("the in-memory cluster does not support %s; use a JSON, merge or strategic merge patch", patchType)
	}
	if err != nil {
		return nil, err
	}
	obj := emptyLike(old)
	return obj, json.Unmarshal(data, obj)
}

// replace is the end of every update and patch.
func (s *store) replace(t *table, old, obj object, subresource string, dryRun bool) (object, error) {
	if version := obj.GetResourceVersion(); version != "" && version != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(t.resource, old.GetName(), errModified)
	}
	if uid := obj.GetUID(); uid != "" && uid != old.GetUID() {
		return nil, invalid(obj, field.Invalid(field.NewPath("metadata", "uid"), uid, "field is immutable"))
	}
	if old.GetDeletionTimestamp() != nil && addsFinalizer(old, obj) {
		return nil, invalid(obj, field.Forbidden(field.NewPath("metadata", "finalizers"),
			"no new finalizers can be added if the object is being deleted"))
	}
	obj.SetUID(old.GetUID())
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
	if subresource == "status" {
		keepField("Spec", old, obj)
	} else {
		keepField("Status", old, obj)
	}

	stored, data, err := overTheWire(obj)
	if err != nil {
		return nil, err
	}
	if oldData, err := old.Marshal(); err != nil || bytes.Equal(data, oldData) {
		return old, err
	}
	if !dryRun {
		released := old.GetDeletionTimestamp() != nil && len(old.GetFinalizers()) > 0 && len(stored.GetFinalizers()) == 0
		s.commit(t, change{before: old, after: stored, deleted: released})
	}
	return stored, nil
}

func (s *store) delete(t *table, namespace, name string, opts metav1.DeleteOptions) error {
	old, err := t.get(namespace, name)
	if err != nil {
		return err
	}
	if err := t.check(old, opts.Preconditions); err != nil {
		return err
	}
	held := len(old.GetFinalizers()) > 0
	if len(opts.DryRun) > 0 || held && old.GetDeletionTimestamp() != nil {
		return nil
	}
	last := old.DeepCopyObject().(object)
	if held {
		last.SetDeletionTimestamp(new(metav1.Now().Rfc3339Copy()))
	}
	s.commit(t, change{before: old, after: last, deleted: !held})
	return nil
}

func (s *store) deleteCollection(t *table, action clienttesting.DeleteCollectionActionImpl) error {
	for _, obj := range t.selected(selector{action.Namespace, action.ListRestrictions.Labels, action.ListRestrictions.Fields}) {
		if err := s.delete(t, obj.GetNamespace(), obj.GetName(), action.DeleteOptions); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func (t *table) check(obj object, want *metav1.Preconditions) error {
	var err error
	switch {
	case want == nil:
		return nil
	case want.UID != nil && *want.UID != obj.GetUID():
		err = fmt.Errorf("the precondition wants UID %s, and the object has %s", *want.UID, obj.GetUID())
	case want.ResourceVersion != nil && *want.ResourceVersion != obj.GetResourceVersion():
		err = fmt.Errorf("the precondition wants resourceVersion %s, and the object has %s",
			*want.ResourceVersion, obj.GetResourceVersion())
	default:
		return nil
	}
	return apierrors.NewConflict(t.resource, obj.GetName(), err)
}

// inNamespace returns a copy of a request's object, in the request's namespace.
func inNamespace(sent runtime.Object, namespace string) (object, error) {
	obj, err := asObject(sent.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	if own := obj.GetNamespace(); own != "" && namespace != "" && own != namespace {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object is in namespace %q, and the request in %q", own, namespace))
	}
	obj.SetNamespace(namespace)
	return obj, nil
}

// overTheWire returns an object's encoding and what a server would decode from
// it, which has lost the fractions of its seconds.
func overTheWire(obj object) (object, []byte, error) {
	data, err := obj.Marshal()
	if err != nil {
		return nil, nil, err
	}
	decoded := emptyLike(obj)
	return decoded, data, decoded.Unmarshal(data)
}

// keepField undoes a write to a top-level field, if the type has it.
func keepField(name string, old, obj object) {
	if f := reflect.ValueOf(obj).Elem().FieldByName(name); f.IsValid() {
		f.Set(reflect.ValueOf(old).Elem().FieldByName(name))
	}
}

func addsFinalizer(old, obj object) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), func(f string) bool { return !slices.Contains(old.GetFinalizers(), f) })
}

func invalid(obj object, cause *field.Error) error {
	return apierrors.NewInvalid(schema.GroupKind{Kind: reflect.TypeOf(obj).Elem().Name()}, obj.GetName(), field.ErrorList{cause})
}
