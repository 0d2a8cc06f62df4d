package manager_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/options"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

func TestWhatWouldBeDroppedUnnoticedIsRefusedBeforeTheLease(t *testing.T) {
	t.Parallel()
	plane, cloud := controlplane.Start(t), clouds.NewGCE(t)
	_, err := plane.Client.CoreV1().Services(metav1.NamespaceDefault).Create(t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "shop", Finalizers: []string{servicehelpers.LoadBalancerCleanupFinalizer}},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	start := func(flags string) *process.Process {
		return cloud.StartManager(t, plane, strings.Fields("--leader-elect=true --cluster-cidr=10.244.0.0/16 "+flags)...)
	}

	const noServices = "--controllers=*,-service"
	for flags, want := range map[string]string{
		"":                                     "default/shop has one",
		"--controllers=node-health-controller": "default/shop has one",
		"--controllers=*,service":              "remove service-lb-controller from --controllers",
		noServices + " --allocate-node-cidrs --cidr-allocator-type=CloudAllocator": "allocates no Pod CIDRs",
		noServices + ",-cloud-node-lifecycle --fence-dead-nodes":                   "--fence-dead-nodes would have no effect",
		noServices + " --manage-node-taints":                                       "--manage-node-taints would have no effect",
		"--controllers=-service --volume-attacher-name=x":                          "--volume-attacher-name would have no effect",
	} {
		if manager := start(flags); manager.Wait(t).Success() || !strings.Contains(manager.Output(), want) {
			t.Errorf("with %q it did not refuse with %q", flags, want)
		}
		if _, err := leader(t, plane); !apierrors.IsNotFound(err) {
			t.Fatalf("with %q, reading the leader's Lease: got %v, want none to exist", flags, err)
		}
	}

	for _, flags := range []string{"--dry-run", noServices + " --allocate-node-cidrs"} {
		manager := start(flags)
		process.Eventually(t, "it has started with "+flags, func() error { return printed(manager, `Started "node-route-controller"`) })
	}
}

// The example is built on the library's k8s.io version, and this test on the next.
func TestTheManagerHasEveryFlagOfTheNewerUpstream(t *testing.T) {
	t.Parallel()
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		t.Fatal(err)
	}
	path := process.Example(t, "cloud-controller-manager")
	help, err := process.Command(t, nil, path, "--help").Output()
	if err != nil {
		t.Fatal(err)
	}
	app.NewCloudControllerManagerCommand(opts, nil, nil, nil, cliflag.NamedFlagSets{}, nil).Flags().VisitAll(func(f *pflag.Flag) {
		if regexp.MustCompile(`(?m)^ +(-\w, )?--` + f.Name + `\b[^-]`).Match(help) {
			return
		}
		// It may be deprecated, and so hidden.
		if output, err := process.Command(t, nil, path, "--"+f.Name+"="+f.DefValue, "--help").CombinedOutput(); err != nil {
			t.Errorf("--%s: %.200s", f.Name, output)
		}
	})
}
