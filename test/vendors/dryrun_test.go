package vendors_test

import (
	"errors"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/options"
	"k8s.io/controller-manager/pkg/clientbuilder"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/test/controlplane"
)

// ownBuilder is a vendor's own kind of builder.
type ownBuilder struct {
	k8scloud.ControllerClientBuilder
}

func TestNoClientOfADryRunChangesAnything(t *testing.T) {
	t.Parallel()
	plane, ctx := controlplane.Start(t), t.Context()
	node, err1 := plane.Client.CoreV1().Nodes().Create(ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	_, err2 := plane.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "provider"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: "provider"}},
	}, metav1.CreateOptions{})
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	write := func(client kubernetes.Interface) error {
		nodes := client.CoreV1().Nodes()
		patched, err := nodes.Patch(ctx, "a", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
		if err != nil || !patched.Spec.Unschedulable {
			return errors.Join(err, errors.New("the patch was not answered"))
		}
		patched.Status.Phase = v1.NodeTerminated
		_, updateErr := nodes.UpdateStatus(ctx, patched, metav1.UpdateOptions{})
		_, createErr := nodes.Create(ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{GenerateName: "b"}}, metav1.CreateOptions{})
		return errors.Join(updateErr, createErr,
			nodes.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions(string(node.UID))),
			nodes.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	}

	for _, builder := range []string{"simple", "ServiceAccount", "own"} {
		opts, err := options.NewCloudControllerManagerOptions()
		if err != nil {
			t.Fatal(err)
		}
		opts.Generic.ClientConnection.Kubeconfig, opts.SecureServing.BindPort = plane.Kubeconfig, 0
		opts.KubeCloudShared.CloudProvider.Name, opts.KubeCloudShared.UseServiceAccountCredentials = "any", builder == "ServiceAccount"
		cfg, err := opts.Config(nil, nil, nil, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(cfg.EventBroadcaster.Shutdown)
		early := *cfg // The manager's cloud initializer may keep any of it.
		cfg.ClientBuilder.ClientOrDie("provider")
		if builder == "own" {
			cfg.ClientBuilder = ownBuilder{clientbuilder.SimpleControllerClientBuilder{ClientConfig: rest.CopyConfig(cfg.Kubeconfig)}}
		}

		app.ConstructControllerInitializers(ccm.Replace(app.DefaultInitFuncConstructors, ccm.Options{DryRun: true}), cfg.Complete(), nil)
		for source, client := range map[string]kubernetes.Interface{
			"the builder's client":  cfg.ClientBuilder.ClientOrDie("provider"),
			"the builder's config":  kubernetes.NewForConfigOrDie(cfg.ClientBuilder.ConfigOrDie("provider")),
			"a builder kept early":  early.ClientBuilder.ClientOrDie("provider"),
			"the Kubeconfig":        kubernetes.NewForConfigOrDie(early.Kubeconfig),
			"the manager's client":  early.Client,
			"the informers' client": early.VersionedClient,
		} {
			what := fmt.Sprintf("%s, with the %s builder", source, builder)
			if err := write(client); err != nil {
				t.Errorf("%s: %v", what, err)
			}
			list, err := plane.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
			if err != nil || len(list.Items) != 1 || list.Items[0].ResourceVersion != node.ResourceVersion {
				t.Fatalf("%s changed the Nodes to %v (%v)", what, list, err)
			}
		}
	}
}
