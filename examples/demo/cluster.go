package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ccmkit/ccmkit/fake"
)

const (
	// runLabel marks what one run of the demo creates.
	runLabel       = "ccmkit.io/demo"
	connectTimeout = 15 * time.Second
)

// cluster is where the demo plays.
type cluster struct {
	client kubernetes.Interface
	// where completes "The cluster is".
	where string
	// run starts every name and is the value of runLabel, so that neither can be
	// anyone else's.
	run string
}

// connect returns the cluster of a kubeconfig, or one in memory if there is none.
func connect(ctx context.Context, kubeconfig string) (cluster, error) {
	if kubeconfig == "" {
		return cluster{client: fake.NewCluster(), where: "in memory", run: "node"}, nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return cluster{}, fmt.Errorf("read --kubeconfig: %w; name a working file, or leave the flag out to play in memory", err)
	}
	// One client speaks for every kubelet, so it must not limit itself.
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return cluster{}, fmt.Errorf("use --kubeconfig: %w", err)
	}
	c := cluster{client: client, where: "at " + config.Host, run: "demo-" + rand.String(6)}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if _, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: c.selector()}); err != nil {
		return cluster{}, fmt.Errorf("list Nodes %s: %w; "+
			"the demo needs a running cluster and an administrator's credentials", c.where, err)
	}
	return c, nil
}

func (c cluster) selector() string { return runLabel + "=" + c.run }

// meta names an object and marks it as this run's.
func (c cluster) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{runLabel: c.run}}
}
