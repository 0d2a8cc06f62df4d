package events

import (
	"context"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
)

// sink is a record.EventSink whose requests end with its context, which
// client-go's own do not.
type sink struct {
	ctx    context.Context
	client kubernetes.Interface
}

func (s *sink) Create(event *v1.Event) (*v1.Event, error) {
	events := s.client.CoreV1().Events(event.Namespace)
	created, err := events.Create(s.ctx, event, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		// A name is made of the object and the time, so two Events of one
		// instant collide. In virtual time that is the usual case.
		renamed := event.DeepCopy()
		renamed.Name = string(uuid.NewUUID())
		return events.Create(s.ctx, renamed, metav1.CreateOptions{})
	}
	return created, err
}

func (s *sink) Update(event *v1.Event) (*v1.Event, error) {
	return s.client.CoreV1().Events(event.Namespace).Update(s.ctx, event, metav1.UpdateOptions{})
}

func (s *sink) Patch(event *v1.Event, patch []byte) (*v1.Event, error) {
	return s.client.CoreV1().Events(event.Namespace).
		Patch(s.ctx, event.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}
