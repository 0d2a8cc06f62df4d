package loadbalancers

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/tools/cache"
)

const (
	apiTimeout = 30 * time.Second
	// maxConflicts is how often a patch is made again on a later version.
	maxConflicts = 5
)

func keyOf(service *v1.Service) key { return cache.MetaObjectToName(service) }

// wants reports whether a version of a Service asks this controller for a balancer.
func (c *Controller) wants(service *v1.Service) bool {
	return newState(service, c.opts.Classes).intent() == wanted
}

func (c *Controller) latest(s *state) (service *v1.Service, gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return s.service, s.gone
}

// read brings a state up to date from the API server.
func (c *Controller) read(ctx context.Context, s *state) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	known, _ := c.latest(s)
	services := c.client.CoreV1().Services(known.Namespace)
	live, err := services.Get(ctx, known.Name, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		// Stock never gets a Service, so many vendors' roles do not allow it. An empty
		// patch changes nothing, and has the same reply.
		live, err = services.Patch(ctx, known.Name, types.StrategicMergePatchType, []byte("{}"), metav1.PatchOptions{}, "status")
	}
	if err := c.takeReply(s, live, err); err != nil {
		return fmt.Errorf("read the Service: %w", err)
	}
	return nil
}

// patch writes what edit does to a copy of the latest version, if it does anything. Stock's
// role may write only the status subresource, so the finalizer goes that way too.
// A Service that has gone is no error.
func (c *Controller) patch(ctx context.Context, s *state, edit func(*v1.Service)) error {
	for conflicts := 0; ; conflicts++ {
		before, gone := c.latest(s)
		if gone {
			return nil
		}
		after := before.DeepCopy()
		if edit(after); equality.Semantic.DeepEqual(before, after) {
			return nil
		}
		reply, err := c.sendPatch(ctx, before, after)
		if err = c.takeReply(s, reply, err); !apierrors.IsConflict(err) || conflicts == maxConflicts {
			return err
		}
		if err := c.read(ctx, s); err != nil {
			return err
		}
	}
}

func (c *Controller) sendPatch(ctx context.Context, before, after *v1.Service) (*v1.Service, error) {
	// With these two in the patch, it lands on no namesake and no other version.
	base := *before
	base.UID, base.ResourceVersion = "", ""
	from, err := json.Marshal(&base)
	if err != nil {
		return nil, err
	}
	to, err := json.Marshal(after)
	if err != nil {
		return nil, err
	}
	data, err := strategicpatch.CreateTwoWayMergePatch(from, to, after)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	services := c.client.CoreV1().Services(after.Namespace)
	return services.Patch(ctx, after.Name, types.StrategicMergePatchType, data, metav1.PatchOptions{}, "status")
}

// takeReply learns from the API server's reply, and returns any error that it cannot learn from.
func (c *Controller) takeReply(s *state, reply *v1.Service, err error) error {
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case s.gone:
		return nil
	case err != nil || reply.UID != s.service.UID:
		s.gone = true
	case !older(reply, s.service):
		s.ahead = s.ahead || older(s.service, reply)
		s.observe(reply, c.opts.Classes)
	}
	c.review(s)
	return nil
}
