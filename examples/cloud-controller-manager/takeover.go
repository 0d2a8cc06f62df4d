package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"
	"k8s.io/cloud-provider/app/config"
	ccmconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	controllerapp "k8s.io/controller-manager/app"
)

// This manager takes the same Lease as a vendor's, which then stops for good. So it
// must not start where it would drop one of the vendor's jobs unnoticed.

const (
	noServices = "-" + names.ServiceLBController
	// apiServerWait is how long upstream's command waits for the API server.
	apiServerWait = 10 * time.Second
	listTimeout   = time.Minute
)

// checkAllocator refuses the allocators that only a vendor's manager runs. The
// default one is kube-controller-manager's, and its flags are often given to both.
func checkAllocator(flags ccmconfig.KubeCloudSharedConfiguration) error {
	if !flags.AllocateNodeCIDRs || flags.CIDRAllocatorType == "RangeAllocator" {
		return nil
	}
	return fmt.Errorf("this manager allocates no Pod CIDRs, so it cannot honour --allocate-node-cidrs "+
		"with --cidr-allocator-type=%s; "+
		"leave that to kube-controller-manager or to the vendor's manager, and remove both flags here", flags.CIDRAllocatorType)
}

// dropServiceController turns the service controller off for a provider that has no
// load balancers, unless the cluster or the flags count on it.
func dropServiceController(ctx context.Context, cfg *config.CompletedConfig, dryRun bool) error {
	controllers := &cfg.ComponentConfig.Generic.Controllers
	provider := cfg.ComponentConfig.KubeCloudShared.CloudProvider.Name
	switch {
	case slices.Contains(*controllers, names.ServiceLBController):
		return fmt.Errorf("the provider %q has no load balancers; remove %s from --controllers",
			provider, names.ServiceLBController)
	case slices.Contains(*controllers, noServices):
		return nil
	}
	*controllers = append([]string{noServices}, *controllers...)
	if dryRun { // It takes no Lease.
		return nil
	}
	if err := checkNoBalancers(ctx, cfg.VersionedClient); err != nil {
		return fmt.Errorf("the provider %q has no load balancers, and %w; run the vendor's manager for them, "+
			"with a --leader-elect-resource-name of its own, and then add -service to --controllers here, "+
			"as in --controllers=*,-service", provider, err)
	}
	return nil
}

func checkNoBalancers(ctx context.Context, client kubernetes.Interface) error {
	if err := controllerapp.WaitForAPIServer(client, apiServerWait); err != nil {
		return fmt.Errorf("the API server cannot say whether a Service has one: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var served *v1.Service
	err := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return client.CoreV1().Services(metav1.NamespaceAll).List(ctx, opts)
	}).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		if service, ok := item.(*v1.Service); ok && servicehelpers.HasLBFinalizer(service) {
			served = service
		}
		return nil
	})
	switch {
	case served != nil:
		return fmt.Errorf("the Service %s/%s has one, which nothing would keep up to date", served.Namespace, served.Name)
	case err != nil:
		return fmt.Errorf("it takes the permission to list services to see whether the cluster has any: %w", err)
	}
	return nil
}
