<?php
// Calls the depot service, given only the URL of its WSDL.

$depot = new SoapClient($argv[1], ['cache_wsdl' => WSDL_CACHE_NONE]);
echo 'echo: ', $depot->Echo(['text' => 'Grüße <&>'])->result, "\n";
$depot->Notify(['text' => 'from php']);
try {
    $depot->Echo(['text' => 'fail']);
} catch (SoapFault $fault) {
    echo 'fault: ', $fault->getMessage(), "\n";
}
$data = random_bytes(100000);
echo 'upload: ', $depot->Upload(['data' => $data])->result === $data ? 'same' : 'changed', "\n";
