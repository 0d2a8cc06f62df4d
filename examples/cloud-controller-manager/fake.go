package main

import (
	"cmp"
	"strings"

	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ccmkit/ccmkit/fake"
)

// launchForEachNode gives the fake cloud, which starts empty, a machine for each
// Node that is not another cloud's.
func launchForEachNode(cloud *fake.Cloud, nodes coreinformers.NodeInformer) error {
	_, err := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(obj any) {
		node, ok := obj.(*v1.Node)
		if !ok {
			return
		}
		id := cmp.Or(node.Spec.ProviderID, "fake:///"+node.Name)
		if strings.HasPrefix(id, "fake://") && cloud.Instance(id).State == fake.Vanished {
			cloud.AddInstance(fake.Instance{Name: node.Name, ProviderID: id, Addresses: node.Status.Addresses})
		}
	}})
	return err
}
