package fake_test

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/routes"
)

//nolint:errcheck // A controller that does not run fails the test by doing nothing.
func TestATerminatedNodeDisappears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, cluster := fake.NewCloud(fake.CloudOptions{}), fake.NewCluster()
		for i := range 3 {
			cluster.Add(cloud.AddInstance(fake.Instance{Name: fmt.Sprint("node-", i)}).Node(fmt.Sprintf("10.244.%d.0/24", i)))
		}
		nodes := informers.NewSharedInformerFactory(cluster, 0).Core().V1().Nodes()
		router, err1 := routes.New(cluster, nodes, cloud, routes.Options{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}})
		deleter, err2 := cloudnode.NewLifecycle(cluster, nodes, cloud, cloudnode.LifecycleOptions{})
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
		go nodes.Informer().RunWithContext(t.Context())
		go router.Run(t.Context())
		go deleter.Run(t.Context())
		time.Sleep(time.Minute) // Virtual time: this takes no time at all.
		routed := len(cloud.Routes())
		cloud.SetState("node-0", fake.Terminated)
		time.Sleep(time.Minute)
		if left := nodes.Informer().GetStore().ListKeys(); routed != 3 || len(left) != 2 || len(cloud.Routes()) != 2 {
			t.Errorf("%d Nodes got routes; left are %v and %v", routed, left, cloud.Routes())
		}
	})
}
