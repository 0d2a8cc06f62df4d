package loadbalancers_test

import (
	"context"
	"fmt"
	"log"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/loadbalancers"
)

func Example() {
	cloud := fake.NewCloud(fake.CloudOptions{})
	client := fake.NewCluster(cloud.AddInstance(fake.Instance{Name: "a"}).Node(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 443}}},
	})
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	go func() {
		defer stop()
		for len(cloud.LoadBalancers()) == 0 && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}()

	factory := informers.NewSharedInformerFactory(client, 0)
	core := factory.Core().V1()
	controller, err := loadbalancers.New(client, core.Services(), core.Nodes(), cloud, loadbalancers.Options{ClusterName: "prod"})
	if err != nil {
		log.Fatal(err)
	}
	factory.Start(ctx.Done())
	defer factory.Shutdown()
	if err := controller.Run(ctx); err != nil {
		log.Fatal(err)
	}

	for _, balancer := range cloud.LoadBalancers() {
		fmt.Println(balancer.Service, "is at", balancer.Address, "with", len(balancer.Backends), "backend")
	}
	// Output: shop/web is at 198.18.0.1 with 1 backend
}
