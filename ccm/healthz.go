package ccm

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"k8s.io/controller-manager/controller"
	"k8s.io/controller-manager/pkg/healthz"
	"k8s.io/klog/v2"
)

// health is a controller's entry in /healthz. A failing cloud does not fail it,
// since a restart would only add to the cloud's load.
type health struct {
	name  string
	fault atomic.Pointer[error]
}

var _ controller.HealthCheckable = (*health)(nil)

func (h *health) watch(ctx context.Context, c runner) {
	fault := errors.New("the controller has stopped")
	if err := c.Run(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "The controller cannot run")
		fault = err
	}
	h.fault.Store(&fault)
}

func (h *health) Name() string                                { return h.name }
func (h *health) HealthChecker() healthz.UnnamedHealthChecker { return h }

func (h *health) Check(*http.Request) error {
	if fault := h.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}
