package main

import (
	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ccmkit/ccmkit/examples/internal/clouds"
	"github.com/ccmkit/ccmkit/fake"
)

// launchForEachNode gives the fake cloud, which starts empty, a machine for each
// Node that is not another cloud's.
func launchForEachNode(cloud *fake.Cloud, nodes coreinformers.NodeInformer) error {
	_, err := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(obj any) {
		if node, ok := obj.(*v1.Node); ok {
			clouds.Populate(cloud, []*v1.Node{node})
		}
	}})
	return err
}
