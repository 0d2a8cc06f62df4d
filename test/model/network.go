package model

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// RouteShape stands between the route controller and the [Cloud], as a vendor's provider
// does. Where a hook is nil, the call passes.
type RouteShape struct {
	// Create and Delete are given the call that they stand in for.
	Create, Delete func(ctx context.Context, route *k8scloud.Route, call func() error) error
	// List may refuse a listing, or note it.
	List func() error
}

// ShapeRoutes gives the provider's routes a shape. Call it before Start.
func (w *World) ShapeRoutes(shape RouteShape) {
	shaped := map[string]app.ControllerInitFuncConstructor{}
	for name, entry := range w.Constructors {
		if construct := entry.Constructor; name == names.NodeRouteController {
			entry.Constructor = func(
				init app.ControllerInitContext, cfg *config.CompletedConfig, _ k8scloud.Interface,
			) app.InitFunc {
				return construct(init, cfg, &shapedRoutes{provider{w.Cloud}, shape})
			}
		}
		shaped[name] = entry
	}
	w.Constructors = shaped
}

type shapedRoutes struct {
	provider
	shape RouteShape
}

func (p *shapedRoutes) Routes() (k8scloud.Routes, bool) { return p, true }

func (p *shapedRoutes) ListRoutes(ctx context.Context, cluster string) ([]*k8scloud.Route, error) {
	if p.shape.List != nil {
		if err := p.shape.List(); err != nil {
			return nil, err
		}
	}
	return p.provider.ListRoutes(ctx, cluster)
}

func (p *shapedRoutes) CreateRoute(ctx context.Context, cluster, hint string, route *k8scloud.Route) error {
	call := func() error { return p.provider.CreateRoute(ctx, cluster, hint, route) }
	if p.shape.Create == nil {
		return call()
	}
	return p.shape.Create(ctx, route, call)
}

func (p *shapedRoutes) DeleteRoute(ctx context.Context, cluster string, route *k8scloud.Route) error {
	call := func() error { return p.provider.DeleteRoute(ctx, cluster, route) }
	if p.shape.Delete == nil {
		return call()
	}
	return p.shape.Delete(ctx, route, call)
}

// NetworkUnavailable returns the status of a Node's condition of that name, or "".
func (w *World) NetworkUnavailable(n *Node) v1.ConditionStatus {
	node, err := w.cluster.CoreV1().Nodes().Get(w.ctx, n.Name, metav1.GetOptions{})
	if w.must(err); err != nil || nodes.Condition(node, v1.NodeNetworkUnavailable) == nil {
		return ""
	}
	return nodes.Condition(node, v1.NodeNetworkUnavailable).Status
}

// PostNetworkUnavailable writes that condition, as a network plugin or an agent would.
func (w *World) PostNetworkUnavailable(n *Node, status v1.ConditionStatus, reason string) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}
	condition := v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: status, Reason: reason}
	_, err := nodes.PatchConditions(w.ctx, w.cluster, node, nodes.SameUID, condition)
	w.must(err)
}

// AtEachNodeEvent calls react after each change to any Node, until the scenario ends.
func (w *World) AtEachNodeEvent(react func()) {
	changes, err := w.cluster.CoreV1().Nodes().Watch(w.ctx, metav1.ListOptions{})
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(changes.Stop)
	go func() {
		for change := range changes.ResultChan() {
			if change.Type == watch.Modified {
				react()
			}
		}
	}()
}
