// Command acme is the cloud-controller-manager of an invented cloud. The account
// has one server for each word of the environment variable ACME_SERVERS.
package main

import (
	"log"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/wait"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"

	"example.com/acme/provider"
	"example.com/acme/sdk"
)

func main() {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		log.Fatal(err)
	}
	newCloud := func(*config.CompletedConfig) k8scloud.Interface {
		return upstream.To(provider.Provider{API: connect()})
	}
	constructors := ccm.Replace(app.DefaultInitFuncConstructors, ccm.Options{})
	delete(constructors, names.ServiceLBController) // Acme has no load balancers.
	command := app.NewCloudControllerManagerCommand(opts, newCloud, constructors,
		names.CCMControllerAliases(), cliflag.NamedFlagSets{}, wait.NeverStop)
	os.Exit(cli.Run(command))
}

func connect() *sdk.Client {
	api := &sdk.Client{}
	for name := range strings.FieldsSeq(os.Getenv("ACME_SERVERS")) {
		api.Launch(name)
	}
	return api
}
